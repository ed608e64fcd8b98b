//! What names a stream, for the scheduler that orders its work and the checker that judges it.

/// How a stream is ordered against the others of its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The legacy default stream: it takes turns with every blocking stream.
    Default,
    /// It takes turns with the default stream.
    Blocking,
    /// It is independent.
    NonBlocking,
}

/// A stream. The fields' order keeps a context's streams of one role together when sorted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId {
    /// Its context's number.
    pub context: u64,
    /// How it is ordered.
    pub role: Role,
    /// Its own number.
    pub id: u64,
}

impl Role {
    /// The role of the streams that a stream of this role takes turns with.
    pub fn partner(self) -> Option<Self> {
        match self {
            Self::Default => Some(Self::Blocking),
            Self::Blocking => Some(Self::Default),
            Self::NonBlocking => None,
        }
    }
}

impl StreamId {
    /// Whether the two streams' operations run in the order of their submission.
    pub fn takes_turns_with(self, other: Self) -> bool {
        self == other || (self.context == other.context && self.role.partner() == Some(other.role))
    }
}
