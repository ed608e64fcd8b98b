//! What the checker found and the profiler counted.

use std::fmt;

use softwarp_check as check;

use crate::{Buffer, Device};

/// What sort of bug a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// An access outside the buffer or variable that its address belongs to.
    OutOfBounds,
    /// An address that is no multiple of the access's size.
    Misaligned,
    /// An access to memory that was freed.
    UseAfterFree,
    /// A kernel's `free` of something that is no live heap block.
    InvalidFree,
    /// Memory that is never freed.
    Leak,
    /// A use of bytes that nothing has written.
    Uninitialised,
    /// Two accesses, one of them a write, that nothing orders.
    Race,
    /// Threads of a block that do not all come to one barrier.
    BarrierDivergence,
    /// A member mask that does not fit the lanes that use it.
    WarpMask,
    /// Threads that wait for something that cannot happen.
    Deadlock,
}

/// One bug at one place in a kernel. It displays as a compiler's error does.
#[derive(Clone, PartialEq, Eq)]
pub struct Finding(check::Finding);

impl Finding {
    /// What sort of bug it is.
    pub fn kind(&self) -> FindingKind {
        match self.0.kind {
            check::Kind::OutOfBounds => FindingKind::OutOfBounds,
            check::Kind::Misaligned => FindingKind::Misaligned,
            check::Kind::UseAfterFree => FindingKind::UseAfterFree,
            check::Kind::InvalidFree => FindingKind::InvalidFree,
            check::Kind::Leak => FindingKind::Leak,
            check::Kind::Uninitialised => FindingKind::Uninitialised,
            check::Kind::Race => FindingKind::Race,
            check::Kind::BarrierDivergence => FindingKind::BarrierDivergence,
            check::Kind::WarpMask => FindingKind::WarpMask,
            check::Kind::Deadlock => FindingKind::Deadlock,
            check::Kind::Autotune => unreachable!("only the Python package finds these"),
            check::Kind::HostAccess | check::Kind::FailedCall => {
                unreachable!("only the C interfaces allow these")
            }
        }
    }

    /// The kernel's name in the PTX.
    pub fn kernel(&self) -> &str {
        &self.0.kernel
    }

    /// The file and line of each side, with every inlined frame: in the source where the PTX has
    /// line information, and else in the PTX.
    pub fn lines(&self) -> impl Iterator<Item = (&str, u32)> {
        self.0.locations.iter().map(|location| (location.file.as_str(), location.line))
    }

    /// How many times it was seen.
    pub fn count(&self) -> u64 {
        self.0.count
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The same text, so that a failed assertion explains itself.
impl fmt::Debug for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{}", self.0)
    }
}

/// What each line of a device's kernels has done. It displays as a table.
#[derive(Clone, Debug)]
pub struct Profile(check::Profile);

impl Profile {
    /// One self-contained web page, with the source beside the figures.
    pub fn to_html(&self) -> String {
        self.0.html()
    }

    /// Line coverage in lcov's format.
    pub fn to_lcov(&self) -> String {
        self.0.lcov()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Device {
    /// Waits for every launch, and gives all that [`Options::check`](crate::Options::check) has
    /// found, also after a fault. Without that option there is nothing, so a test should call
    /// [`Device::assert_no_findings`].
    pub fn findings(&self) -> Vec<Finding> {
        self.results().findings.into_iter().map(Finding).collect()
    }

    /// Waits for every launch, and asserts that the checker has seen them and found nothing.
    ///
    /// # Panics
    ///
    /// If there is a finding, which the message shows; if a kernel has failed; or if the device does
    /// not check: it is a GPU, or has neither [`Options::check`](crate::Options::check) nor
    /// `SOFTWARP_CHECK`.
    #[track_caller]
    pub fn assert_no_findings(&self) {
        let is_checking = self.backend.monitor().is_some_and(|monitor| monitor.config().checks());
        assert!(
            is_checking,
            "checking is off, so nothing could be found: \
             open the device with `Device::cpu_with(&Options::new().check(true))`"
        );
        let findings = self.findings();
        let texts: Vec<String> = findings.iter().map(Finding::to_string).collect();
        assert!(findings.is_empty(), "the checker has found:\n{}", texts.join("\n"));
        let failure = self.synchronize().err().map(|error| error.to_string());
        assert!(failure.is_none(), "a launch has failed: {}", failure.unwrap_or_default());
    }

    /// Waits for every launch, and gives all that [`Options::profile`](crate::Options::profile) has
    /// counted.
    pub fn profile(&self) -> Profile {
        Profile(self.results().profile)
    }

    fn results(&self) -> check::Report {
        let Some(monitor) = self.backend.monitor() else { return check::Report::default() };
        // A fault stays with the device, for the next call that can return it.
        let _ = self.synchronize();
        monitor.report()
    }
}

impl<T: bytemuck::Pod> Buffer<T> {
    /// Gives the buffer a name for findings to call it by. Only the first name is kept.
    pub fn set_name(&self, name: &str) {
        if let Some(monitor) = self.device.backend.monitor() {
            monitor.name(self.region.address(), name);
        }
    }
}
