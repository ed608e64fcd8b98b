//! Keeps object files on disk. Nothing that goes wrong here costs more than a compilation.
//!
//! An entry is a file named by its key, holding a checksum of the key and the object, then the object. It is written
//! under a temporary name and renamed, so processes may share the folder. Since entries are run as code, the folder is
//! used only if it belongs to this user and no one else can write to it.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use xxhash_rust::xxh3::Xxh3;

/// Past this many bytes, the entries that were used longest ago are removed.
const MOST_BYTES: u64 = 256 << 20;
/// The size is looked at after one in this many writes.
const TRIM_EVERY: u128 = 32;

/// A hash of several strings of bytes.
pub fn hash(parts: &[&[u8]]) -> u128 {
    let mut hasher = Xxh3::new();
    for part in parts {
        hasher.update(&part.len().to_le_bytes());
        hasher.update(part);
    }
    hasher.digest128()
}

/// The folder that the environment asks for, if caching is on.
pub fn folder_from_environment() -> Option<PathBuf> {
    let path = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if std::env::var_os("CUDA_CACHE_DISABLE").is_some_and(|value| value == "1") {
        return None;
    }
    let caches = || {
        path("XDG_CACHE_HOME")
            .filter(|path| path.is_absolute())
            .or_else(|| Some(path("HOME")?.join(".cache")))
    };
    path("SOFTWARP_CACHE").or_else(|| Some(caches()?.join("softwarp")))
}

/// A folder of entries.
pub struct Cache {
    folder: PathBuf,
    most_bytes: u64,
}

fn is_entry(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.len() > 32 && name[..32].iter().all(u8::is_ascii_hexdigit) && name.ends_with(b".kernel")
}

impl Cache {
    pub fn new(folder: PathBuf) -> Cache {
        Cache { folder, most_bytes: MOST_BYTES }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes the folder if need be, and says why it cannot be used, if so.
    pub fn open(&self) -> Result<(), String> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)
            .map_err(|error| error.to_string())?;
        let about = fs::metadata(&self.folder).map_err(|error| error.to_string())?;
        // SAFETY: it has no preconditions.
        let private = about.uid() == unsafe { libc::geteuid() } && about.mode() & 0o022 == 0;
        if private { Ok(()) } else { Err("another user can write to it".to_owned()) }
    }

    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}.kernel"))
    }

    pub fn read(&self, key: u128) -> Option<Vec<u8>> {
        const DAY: Duration = Duration::from_secs(24 * 3600);
        self.open().ok()?;
        let path = self.path(key);
        let about = fs::metadata(&path).ok().filter(|about| about.is_file())?;
        let bytes = if about.len() <= self.most_bytes { fs::read(&path).ok()? } else { Vec::new() };
        let whole = bytes.split_first_chunk().filter(|(sum, object)| {
            u128::from_le_bytes(**sum) == hash(&[&key.to_le_bytes(), object])
        });
        let Some((_, object)) = whole else {
            let _ = fs::remove_file(&path);
            return None;
        };
        if about.modified().ok().and_then(|time| time.elapsed().ok()).is_some_and(|age| age > DAY) {
            let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Some(object.to_vec())
    }

    pub fn write(&self, key: u128, object: &[u8]) {
        if self.open().is_err() {
            return;
        }
        let unique = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let temporary =
            self.folder.join(format!("{key:032x}.{}-{unique}.kernel", std::process::id()));
        let Ok(mut file) =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(&temporary)
        else {
            return;
        };
        let written =
            file.write_all(&[&hash(&[&key.to_le_bytes(), object]).to_le_bytes(), object].concat());
        if written.and_then(|()| fs::rename(&temporary, self.path(key))).is_err() {
            let _ = fs::remove_file(&temporary);
        }
        if key.is_multiple_of(TRIM_EVERY) {
            self.trim();
        }
    }

    /// When each entry was last used, its bytes and its path.
    pub fn entries(&self) -> Vec<(SystemTime, u64, PathBuf)> {
        let paths = fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| is_entry(path));
        paths
            .filter_map(|path| {
                fs::metadata(&path)
                    .and_then(|about| Ok((about.modified()?, about.len(), path)))
                    .ok()
            })
            .collect()
    }

    fn trim(&self) {
        let mut entries = self.entries();
        entries.sort_by(|a, b| b.cmp(a));
        let mut total = 0;
        for (_, size, path) in entries {
            total += size;
            if total > self.most_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::PermissionsExt;

    fn cache() -> (tempfile::TempDir, Cache) {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(root.path().join("cache"));
        (root, cache)
    }

    #[test]
    fn an_entry_comes_back_only_whole_and_under_its_own_key() {
        let (_root, cache) = cache();
        cache.write(1, b"object");
        assert_eq!(cache.read(1).as_deref(), Some(&b"object"[..]));
        let whole = fs::read(cache.path(1)).unwrap();
        fs::write(cache.path(2), &whole).unwrap();
        assert_eq!(cache.read(2), None);
        for damaged in [&whole[..whole.len() - 1], &whole[..3], &[&whole[..], b"x"].concat()] {
            fs::write(cache.path(1), damaged).unwrap();
            assert_eq!((cache.read(1), cache.path(1).exists()), (None, false));
        }
    }

    #[test]
    fn a_folder_that_others_can_write_is_not_used() {
        let (_root, cache) = cache();
        cache.write(1, b"object");
        fs::set_permissions(cache.folder(), fs::Permissions::from_mode(0o777)).unwrap();
        cache.write(2, b"object");
        assert_eq!((cache.read(1), cache.entries().len()), (None, 1));
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_no_error() {
        let (_root, cache) = cache();
        fs::write(cache.folder(), "a file in the way").unwrap();
        cache.write(1, b"object");
        assert_eq!(cache.read(1), None);
    }

    #[test]
    fn the_oldest_entries_go_first_and_other_files_stay() {
        let (_root, mut cache) = cache();
        cache.most_bytes = 250;
        for key in 1..4 {
            cache.write(key, &[0; 100]);
            File::open(cache.path(key))
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(key as u64))
                .unwrap();
        }
        fs::write(cache.folder().join("notes.txt"), [0; 1000]).unwrap();
        cache.write(TRIM_EVERY, &[0; 100]);
        assert_eq!(
            [1, 2, 3, TRIM_EVERY].map(|key| cache.path(key).exists()),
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
                        cache.write(7, &[9; 50_000]);
                        assert_eq!(cache.read(7), Some(vec![9; 50_000]));
                    }
                });
            }
        });
    }
}
