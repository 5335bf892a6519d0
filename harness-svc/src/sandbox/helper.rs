//! The first program in a sandbox: this same binary, which prepares and then becomes another.
//!
//! It binds a port in the sandbox's network and passes the socket out. The harness accepts on it
//! directly, so no relay process sits between a browser and its proxy.

use std::{
    ffi::OsString,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    net::Ipv4Addr,
    os::{fd::AsFd, unix::process::CommandExt},
    process::{Command, ExitCode, Stdio},
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use tokio::{
    io::Interest,
    net::{TcpListener, UnixStream},
};

pub const PROXY_PORT: u16 = 1080;
pub(super) const MARKER: &str = "--borrowser-sandbox-helper";
pub(super) const WITH_PROXY: &str = "with-proxy";
pub(super) const WITHOUT_PROXY: &str = "without-proxy";

/// Every program that hosts a harness calls this first in `main`.
pub fn run_if_helper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != MARKER {
        return None;
    }
    let (with_proxy, program) = (arguments.next()? == WITH_PROXY, arguments.next()?);
    let Err(error) = become_program(with_proxy, &program, arguments);
    eprintln!("{}: {error}", program.display());
    Some(ExitCode::FAILURE)
}

fn become_program(
    with_proxy: bool,
    program: &OsString,
    arguments: impl Iterator<Item = OsString>,
) -> io::Result<std::convert::Infallible> {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    if with_proxy {
        send_listener(&std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT))?)?;
    }
    keep_only_control()?;
    Err(Command::new(program).args(arguments).stdin(Stdio::null()).exec())
}

/// Copies the control socket to descriptors 3 and 4, and closes any that the harness's own parent
/// left open.
#[allow(unsafe_code, reason = "no safe call names a descriptor by its number")]
fn keep_only_control() -> io::Result<()> {
    let open: Vec<i32> = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    // SAFETY: the process has one thread, and nothing in it owns a descriptor above 2.
    unsafe {
        for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
            libc::close(descriptor);
        }
        if libc::dup2(0, 3) < 0 || libc::dup2(0, 4) < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

fn send_listener(listener: &std::net::TcpListener) -> io::Result<()> {
    let (descriptors, mut space) =
        ([listener.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(io::stdin(), &[IoSlice::new(&[0])], &mut attached, SendFlags::empty())?;
    Ok(())
}

pub(super) async fn receive_listener(control: &UnixStream) -> io::Result<TcpListener> {
    let receive = || {
        let (mut byte, mut space) =
            ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(
            control,
            &mut [IoSliceMut::new(&mut byte)],
            &mut attached,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        let received = attached.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        received.ok_or(io::ErrorKind::UnexpectedEof.into())
    };
    let listener =
        std::net::TcpListener::from(control.async_io(Interest::READABLE, receive).await?);
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}
