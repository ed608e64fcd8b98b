//! Keeps object files on disk. Nothing that goes wrong here costs more than a compilation.
//!
//! | file | what it is |
//! |---|---|
//! | `KEY.kernel` | an entry: a checksum of the key and the object, then the object |
//! | `DIGEST.N.miss` | empty; a run has looked for this text in vain. A compiler locks number 0 |
//!
//! An entry is written under a temporary name and renamed, so processes may share the folder.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::Xxh3;

/// How many misses of one kernel are remembered.
pub const MAX_MISSES: u32 = 2;

/// Past this many bytes, the files that were used longest ago are removed.
const MAX_BYTES: u64 = 256 << 20;
/// What a record of a miss counts as, so that their number is bounded too.
const MISS_BYTES: u64 = 16 << 10;
/// The size is looked at after one in this many new entries.
const TRIM_EVERY_ENTRIES: u128 = 32;
/// And after one in this many new misses, which is rarer since a launch waits for it.
const TRIM_EVERY_MISSES: u128 = 1024;
/// An entry's time of last use is brought up to date no more often than this.
const TOUCH_AFTER: Duration = Duration::from_secs(24 * 3600);

/// A hash of several strings of bytes.
pub fn hash(parts: &[&[u8]]) -> u128 {
    let mut hasher = Xxh3::new();
    for part in parts {
        hasher.update(&part.len().to_le_bytes());
        hasher.update(part);
    }
    hasher.digest128()
}

/// The folder for all that softwarp caches, by the variables that `lookup` knows.
pub fn cache_folder(lookup: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    let path = |name| lookup(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = path("SOFTWARP_CACHE").or_else(|| {
        let caches = path("XDG_CACHE_HOME").filter(|path| path.is_absolute());
        Some(caches.or_else(|| Some(path("HOME")?.join(".cache")))?.join("softwarp"))
    })?;
    // The program may change its working folder.
    std::path::absolute(folder).ok()
}

/// Makes a folder if need be, and refuses it unless only this user can change it. Whoever can
/// change a cache chooses the code that our programs run.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    ensure_private(folder)
}

fn ensure_private(folder: &Path) -> io::Result<()> {
    const ROOT: u32 = 0;
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    // SAFETY: it has no preconditions.
    let user = unsafe { libc::geteuid() };
    // If the name is a link, its owner could point it elsewhere.
    let name_owner = fs::symlink_metadata(folder)?.uid();
    let about = fs::metadata(folder)?;
    if [user, ROOT].contains(&name_owner)
        && about.uid() == user
        && about.mode() & WRITABLE_BY_OTHERS == 0
    {
        return Ok(());
    }
    Err(io::Error::other("another user owns it or may write to it"))
}

/// What an entry is filed under.
#[derive(Clone, Copy)]
pub struct Key {
    /// The hash of the text and of how it is compiled.
    pub digest: u128,
    /// The stamp of the libLLVM that compiled it.
    pub library: u128,
}

impl Key {
    fn number(self) -> u128 {
        hash(&[&self.digest.to_le_bytes(), &self.library.to_le_bytes()])
    }

    fn checksum(self, object: &[u8]) -> [u8; 16] {
        hash(&[&self.number().to_le_bytes(), object]).to_le_bytes()
    }
}

/// A folder of entries.
pub struct Cache {
    folder: PathBuf,
    max_bytes: u64,
}

/// One of the cache's own files.
struct Stored {
    path: PathBuf,
    is_entry: bool,
    bytes: u64,
    last_used: SystemTime,
}

impl Cache {
    pub fn new(folder: PathBuf) -> Cache {
        Cache { folder, max_bytes: MAX_BYTES }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes the folder if need be, and says why it cannot be used, if so.
    pub fn create(&self) -> io::Result<()> {
        create_private_folder(&self.folder)
    }

    fn entry_path(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{:032x}.kernel", key.number()))
    }

    fn miss_path(&self, digest: u128, number: u32) -> PathBuf {
        self.folder.join(format!("{digest:032x}.{number}.miss"))
    }

    /// The object, if the entry is there and whole. A damaged entry is removed.
    pub fn read(&self, key: Key) -> Option<Vec<u8>> {
        ensure_private(&self.folder).ok()?;
        let path = self.entry_path(key);
        let about = fs::metadata(&path).ok().filter(|about| about.is_file())?;
        let bytes = if about.len() <= self.max_bytes { fs::read(&path).ok()? } else { Vec::new() };
        let whole = bytes.split_first_chunk().filter(|(sum, object)| **sum == key.checksum(object));
        let Some((_, object)) = whole else {
            let _ = fs::remove_file(&path);
            return None;
        };
        let age = about.modified().ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > TOUCH_AFTER) {
            let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Some(object.to_vec())
    }

    /// Adds an entry, and forgets its misses.
    pub fn write(&self, key: Key, object: &[u8]) {
        if ensure_private(&self.folder).is_err() {
            return;
        }
        let path = self.entry_path(key);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let temporary = path.with_extension(format!("{}-{now}.kernel", std::process::id()));
        let Ok(mut file) = private_file().create_new(true).open(&temporary) else { return };
        let written = file.write_all(&[&key.checksum(object), object].concat());
        if written.and_then(|()| fs::rename(&temporary, path)).is_err() {
            let _ = fs::remove_file(&temporary);
        }
        // If the disk is full, this also keeps every later run from compiling at once.
        for number in 0..MAX_MISSES {
            let _ = fs::remove_file(self.miss_path(key.digest, number));
        }
        if key.digest.is_multiple_of(TRIM_EVERY_ENTRIES) {
            self.trim();
        }
    }

    /// Records a miss, and says how many there were before it, up to [`MAX_MISSES`].
    pub fn note_miss(&self, digest: u128) -> u32 {
        if ensure_private(&self.folder).is_err() {
            return 0;
        }
        if digest.is_multiple_of(TRIM_EVERY_MISSES) {
            self.trim();
        }
        for number in 0..MAX_MISSES {
            match private_file().create_new(true).open(self.miss_path(digest, number)) {
                Ok(_) => return number,
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(_) => return 0,
            }
        }
        MAX_MISSES
    }

    /// Takes the lock that says "this text is being compiled", unless another process has it.
    pub fn claim(&self, digest: u128) -> Option<File> {
        ensure_private(&self.folder).ok()?;
        let file = private_file().create(true).open(self.miss_path(digest, 0)).ok()?;
        // On a file system with no locks, all go ahead.
        let is_taken = matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
        (!is_taken).then_some(file)
    }

    /// How many entries there are, and their bytes.
    pub fn usage(&self) -> (usize, u64) {
        let mut entries = self.files();
        entries.retain(|file| file.is_entry);
        (entries.len(), entries.iter().map(|entry| entry.bytes).sum())
    }

    fn files(&self) -> Vec<Stored> {
        let describe = |path: PathBuf| {
            let (number, rest) = path.file_name()?.to_str()?.split_at_checked(32)?;
            let is_entry = rest.ends_with(".kernel");
            let is_ours = number.bytes().all(|digit| digit.is_ascii_hexdigit())
                && (is_entry || rest.ends_with(".miss"));
            let about = is_ours.then(|| fs::metadata(&path))?.ok()?;
            let bytes = if is_entry { about.len() } else { MISS_BYTES };
            Some(Stored { path, is_entry, bytes, last_used: about.modified().ok()? })
        };
        let listing = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        listing.filter_map(|entry| describe(entry.path())).collect()
    }

    fn trim(&self) {
        let mut files = self.files();
        files.sort_by_key(|file| std::cmp::Reverse(file.last_used));
        let mut total = 0;
        for file in files {
            total += file.bytes;
            if total > self.max_bytes {
                let _ = fs::remove_file(file.path);
            }
        }
    }
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn cache() -> (tempfile::TempDir, Cache) {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(root.path().join("cache"));
        cache.create().unwrap();
        (root, cache)
    }

    fn key(digest: u128) -> Key {
        Key { digest, library: 0 }
    }

    #[test]
    fn an_entry_comes_back_only_whole_and_under_its_own_key() {
        let (_root, cache) = cache();
        cache.write(key(1), b"object");
        assert_eq!(cache.read(key(1)).as_deref(), Some(&b"object"[..]));
        let path = cache.entry_path(key(1));
        let whole = fs::read(&path).unwrap();
        fs::write(cache.entry_path(key(2)), &whole).unwrap();
        assert_eq!(cache.read(key(2)), None);
        for damaged in [&whole[..whole.len() - 1], &whole[..3], &[&whole[..], b"x"].concat()] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(cache.read(key(1)), None);
            assert!(!path.exists());
        }
    }

    #[test]
    fn a_folder_that_others_can_write_is_not_used() {
        for mode in [0o770, 0o707] {
            let (_root, cache) = cache();
            cache.write(key(1), b"object");
            fs::set_permissions(cache.folder(), fs::Permissions::from_mode(mode)).unwrap();
            cache.write(key(2), b"object");
            assert_eq!(cache.read(key(1)), None);
            assert_eq!(cache.usage().0, 1);
        }
    }

    #[test]
    fn a_folder_that_has_gone_is_no_error_and_stays_gone() {
        let (_root, cache) = cache();
        fs::remove_dir(cache.folder()).unwrap();
        cache.write(key(1), b"object");
        assert_eq!(cache.read(key(1)), None);
        assert!(!cache.folder().exists());
    }

    #[test]
    fn misses_are_counted_until_there_is_an_entry() {
        let (_root, cache) = cache();
        assert_eq!([(); 4].map(|()| cache.note_miss(1)), [0, 1, 2, 2]);
        assert_eq!(cache.usage(), (0, 0));
        cache.write(key(1), b"object");
        assert_eq!(cache.files().len(), 1);
    }

    #[test]
    fn one_compiler_at_a_time_has_the_claim() {
        let (_root, cache) = cache();
        let claim = cache.claim(1).unwrap();
        assert!(cache.claim(1).is_none());
        assert!(cache.claim(2).is_some());
        claim.unlock().unwrap();
        assert!(cache.claim(1).is_some());
    }

    #[test]
    fn the_oldest_entries_go_first_and_other_files_stay() {
        let (_root, mut cache) = cache();
        cache.max_bytes = 250;
        for digest in 1..4 {
            cache.write(key(digest), &[0; 100]);
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(digest as u64);
            File::open(cache.entry_path(key(digest))).unwrap().set_modified(time).unwrap();
        }
        fs::write(cache.folder().join("notes.txt"), [0; 1000]).unwrap();
        cache.write(key(TRIM_EVERY_ENTRIES), &[0; 100]);
        assert_eq!(
            [1, 2, 3, TRIM_EVERY_ENTRIES].map(|digest| cache.entry_path(key(digest)).exists()),
            [false, false, true, true]
        );
        assert!(cache.folder().join("notes.txt").exists());
    }

    #[test]
    fn threads_that_share_a_folder_never_see_half_an_entry() {
        let (_root, cache) = cache();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..50 {
                        cache.write(key(7), &[9; 50_000]);
                        assert_eq!(cache.read(key(7)), Some(vec![9; 50_000]));
                    }
                });
            }
        });
    }
}
