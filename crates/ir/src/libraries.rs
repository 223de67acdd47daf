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
    let own = env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    for environment in active.chain(own) {
        let versions = entries_starting_with(&environment.join("lib"), "python3");
        folders
            .extend(versions.iter().chain([&environment.join("Lib")]).map(|lib| lib.join("site-packages")));
    }
    folders
}

fn entries_starting_with(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
