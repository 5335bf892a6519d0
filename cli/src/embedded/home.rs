//! `BORROWSER_HOME`. Whoever can enter this folder is the embedded server's admin.

use std::{
    fs::{self, File},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::PathBuf,
    sync::OnceLock,
};

use borrowser_shared::{
    Error, Result, error, fail,
    files::{create_private_dir, private_file},
    process::required,
};

pub const SOCKET: &str = "borrowser.sock";
const SOCKET_PATH_BYTES_MAX: usize = 107;
const STICKY: u32 = 0o1000;

pub struct Home(PathBuf);

impl Home {
    pub fn open() -> Result<Self> {
        let path = required("BORROWSER_HOME")
            .ok()
            .map(PathBuf::from)
            .or_else(|| Some(dirs::data_dir()?.join("borrowser")));
        let path = std::path::absolute(path.ok_or_else(|| {
            error!(InvalidArgument, "there is no data folder; set BORROWSER_HOME")
        })?)?;
        let metadata =
            create_private_dir(&path).and_then(|()| path.metadata()).map_err(|cause| {
                Error::from(cause)
                    .during(format!("cannot use {} as BORROWSER_HOME", path.display()))
            })?;
        if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & STICKY != 0 {
            fail!(
                InvalidArgument,
                "{} is shared or another user's; set BORROWSER_HOME to a folder of your own",
                path.display()
            );
        }
        if metadata.mode() & 0o077 != 0 {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
        }
        Ok(Self(path))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// A path too long for a socket's address is reached through a descriptor of its folder.
    pub fn socket(&self) -> Result<PathBuf> {
        static FOLDER: OnceLock<File> = OnceLock::new();
        let path = self.file(SOCKET);
        if path.as_os_str().len() <= SOCKET_PATH_BYTES_MAX {
            return Ok(path);
        }
        let folder = File::open(&self.0)?;
        Ok(format!("/proc/self/fd/{}/{SOCKET}", FOLDER.get_or_init(|| folder).as_raw_fd()).into())
    }

    /// The server holds a `flock` on this file for its whole life, and keeps its pid in it.
    pub fn server_lock(&self) -> Result<File> {
        Ok(private_file().read(true).create(true).truncate(false).open(self.file("server.lock"))?)
    }
}
