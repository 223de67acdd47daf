//! Keeping other users out of the cache. On Windows, the user's cache folder does that by itself.

use std::fs::{self, Metadata};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

/// Makes the folder if need be, and closes it to other users, along with whatever it already holds.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    #[cfg(unix)]
    {
        let metadata = folder.metadata()?;
        // The files are private even in another's folder, such as a volume that was mounted for the purpose.
        if metadata.uid() == user() && metadata.mode() & 0o077 != 0 {
            fs::set_permissions(folder, PermissionsExt::from_mode(0o700))?;
        }
    }
    Ok(())
}

/// Whether only this user or root can have written the file.
#[cfg(unix)]
pub fn is_trusted(file: &Metadata) -> bool {
    [user(), 0].contains(&file.uid()) && file.mode() & 0o022 == 0
}

#[cfg(not(unix))]
pub fn is_trusted(_: &Metadata) -> bool {
    true
}

#[cfg(unix)]
fn user() -> u32 {
    // SAFETY: the call has no preconditions and cannot fail.
    unsafe { libc::geteuid() }
}
