//! Finding the native libraries that back ends load at run time.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

static PACKAGE_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Also searches this `site-packages` folder, before the others.
pub fn add_package_folder(folder: PathBuf) {
    PACKAGE_FOLDERS.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).push(folder);
}

/// The first file whose name starts with `prefix` (such as `libcudnn.so.9`), in this order:
///
/// 1. the folders in `UMIAK_LIBRARY_PATH`, then those in `LD_LIBRARY_PATH` (`PATH` on Windows);
/// 2. `wheel_folders` (such as `nvidia/cudnn/lib`) below each Python `site-packages` folder: those
///    added, the active virtual environment's, and that of the environment holding this program.
///
/// With `None`, the caller can still ask the system's loader for the plain name.
pub fn find(prefix: &str, wheel_folders: &[&str]) -> Option<PathBuf> {
    find_any(&[prefix], wheel_folders)
}

/// As [`find`], in the first folder that has any of `prefixes`. Within that folder, the earlier prefix wins.
pub fn find_any(prefixes: &[&str], wheel_folders: &[&str]) -> Option<PathBuf> {
    let loader_path = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
    let listed = ["UMIAK_LIBRARY_PATH", loader_path].into_iter().filter_map(env::var_os);
    let listed = listed.flat_map(|paths| env::split_paths(&paths).collect::<Vec<_>>());
    let packages = package_folders();
    let in_wheels = packages.iter().flat_map(|root| wheel_folders.iter().map(|folder| root.join(folder)));
    let first_in =
        |folder: PathBuf| prefixes.iter().flat_map(|prefix| entries_starting_with(&folder, prefix)).next();
    listed.chain(in_wheels).find_map(first_in)
}

fn package_folders() -> Vec<PathBuf> {
    let mut folders = PACKAGE_FOLDERS.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).clone();
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    // An empty variable would otherwise stand for the working folder.
    let active = active.filter(|environment| !environment.as_os_str().is_empty());
    folders.extend(active.flat_map(|environment| site_packages(&environment)));
    folders.extend(env::current_exe().ok().and_then(|program| packages_around(&program)).unwrap_or_default());
    folders
}

fn site_packages(environment: &Path) -> Vec<PathBuf> {
    let versions = entries_starting_with(&environment.join("lib"), "python3");
    versions.into_iter().chain([environment.join("Lib")]).map(|lib| lib.join("site-packages")).collect()
}

/// Those of the environment that holds `program`. The folder above a program may also be one that others write to,
/// such as `/tmp`, and their libraries must not be loaded.
fn packages_around(program: &Path) -> Option<Vec<PathBuf>> {
    let environment = program.parent()?.parent()?;
    let is_trusted = |packages: &PathBuf| {
        let mut folders = packages.ancestors().take_while(|folder| folder.starts_with(environment));
        folders.all(|folder| is_as_trusted_as(program, folder))
    };
    Some(site_packages(environment).into_iter().filter(is_trusted).collect())
}

#[cfg(unix)]
fn is_as_trusted_as(program: &Path, folder: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    const WRITABLE_BY_ALL: u32 = 0o002;
    let (Ok(program), Ok(folder)) = (program.metadata(), folder.metadata()) else { return false };
    [0, program.uid()].contains(&folder.uid()) && folder.mode() & WRITABLE_BY_ALL == 0
}

/// Without owners to compare, only the program of a virtual environment is taken to belong to it.
#[cfg(not(unix))]
fn is_as_trusted_as(program: &Path, _: &Path) -> bool {
    program
        .parent()
        .is_some_and(|scripts| scripts.ends_with("Scripts") && scripts.with_file_name("pyvenv.cfg").is_file())
}

fn entries_starting_with(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn packages_beside_the_program_count_only_where_others_cannot_write() -> std::io::Result<()> {
        let root = tempfile::tempdir()?;
        let (program, packages) =
            (root.path().join("bin/umiak"), root.path().join("lib/python3.11/site-packages"));
        fs::create_dir_all(&packages)?;
        fs::create_dir(root.path().join("bin"))?;
        fs::write(&program, "")?;
        assert_eq!(packages_around(&program), Some(vec![packages.clone()]));
        for shared in packages.ancestors().take(4) {
            fs::set_permissions(shared, Permissions::from_mode(0o1777))?;
            assert_eq!(packages_around(&program), Some(vec![]), "{}", shared.display());
            fs::set_permissions(shared, Permissions::from_mode(0o755))?;
        }
        Ok(())
    }
}
