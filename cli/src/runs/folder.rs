//! The folder around a run file. Every agent can read it, so what holds secrets stays here.

use std::{cell::RefCell, path::Path};

use borrowser_shared::{
    Result,
    snapshot::tree::{self, TreeFile},
    state_files,
};

use crate::output;

const OF_NO_USE: &[&str] = &[".git", ".venv", "__pycache__"];
const INSPECTED_BYTES_MAX: u64 = 16 << 20;
const NOTES_MAX: usize = 10;

pub fn files_around(run_file: &Path) -> Result<Vec<TreeFile>> {
    let run_file = std::path::absolute(run_file)?;
    let (folder, left) = (run_file.parent().unwrap_or(&run_file), RefCell::new(Vec::new()));
    let files = tree::list(folder, |relative| {
        let (path, name) = (folder.join(relative), relative.rsplit('/').next().unwrap_or(relative));
        if OF_NO_USE.contains(&name) || path == run_file {
            return false;
        }
        let why = why_left_out(&path, name);
        left.borrow_mut().extend(why.map(|why| format!("{relative:?} is not uploaded: {why}")));
        why.is_none()
    })?;
    let left = left.into_inner();
    left.iter().take(NOTES_MAX).for_each(output::note);
    if left.len() > NOTES_MAX {
        output::note(format_args!("{} more are not uploaded", left.len() - NOTES_MAX));
    }
    Ok(files)
}

fn why_left_out(path: &Path, name: &str) -> Option<&'static str> {
    let metadata = path.symlink_metadata().ok()?;
    let is_small_file = metadata.is_file() && metadata.len() <= INSPECTED_BYTES_MAX;
    let content = || is_small_file.then(|| std::fs::read(path).ok()).flatten();
    let is_run_file =
        |bytes: Vec<u8>| state_files::decode(&bytes).is_some_and(|text| text.contains("[[steps]]"));
    let is_login = |bytes: Vec<u8>| state_files::holds_login(&bytes);
    match name.rsplit_once('.') {
        _ if metadata.is_symlink() => Some("it is a link"),
        _ if name == ".env" || name.starts_with(".env.") => {
            Some("it may hold secrets; use env or pass_env")
        }
        _ if ["master.key", "Default/Preferences"]
            .iter()
            .any(|inside| path.join(inside).exists()) =>
        {
            Some("it holds logins")
        }
        Some((_, "toml")) if content().is_some_and(is_run_file) => Some("it is another run file"),
        Some((_, "json" | "txt")) if content().is_some_and(is_login) => {
            Some("it holds a login, and agents can read this folder")
        }
        _ => None,
    }
}
