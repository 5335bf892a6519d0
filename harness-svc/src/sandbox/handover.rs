//! Passing descriptors out of a sandbox.
//!
//! The helper binds ports in the sandbox's network and sends the sockets out. The harness accepts
//! on them directly, so no relay process sits between a program and its proxy.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{BorrowedFd, OwnedFd},
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use tokio::{
    io::Interest,
    net::{TcpListener, UnixStream},
};

const SPACE_BYTES: usize = rustix::cmsg_space!(ScmRights(4));

/// From inside, on standard input.
pub fn send(descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); SPACE_BYTES];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(descriptors));
    rustix::net::sendmsg(io::stdin(), &[IoSlice::new(&[0])], &mut attached, SendFlags::empty())?;
    Ok(())
}

pub async fn receive<const N: usize>(control: &UnixStream) -> io::Result<[OwnedFd; N]> {
    let receive = || {
        let (mut byte, mut space) = ([0], [MaybeUninit::uninit(); SPACE_BYTES]);
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(
            control,
            &mut [IoSliceMut::new(&mut byte)],
            &mut attached,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        let received = attached.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => {
                Vec::from_iter(descriptors).try_into().ok()
            }
            _ => None,
        });
        received.ok_or(io::ErrorKind::UnexpectedEof.into())
    };
    control.async_io(Interest::READABLE, receive).await
}

pub fn listener(descriptor: OwnedFd) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::from(descriptor);
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}
