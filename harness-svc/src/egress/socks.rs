//! The server's side of a SOCKS5 handshake (RFC 1928): CONNECT, with no authentication.

use std::io;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use url::Host;

const VERSION: u8 = 5;
const CONNECT: u8 = 1;

#[derive(Clone, Copy)]
pub enum Answer {
    Connected = 0,
    NotAllowed = 2,
    Unreachable = 4,
}

/// No HTTP request starts with this byte.
pub async fn is_spoken_by(client: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    client.peek(&mut first).await.map(|_| first == [VERSION])
}

pub async fn read_request(client: &mut TcpStream) -> io::Result<(Host, u16)> {
    let invalid = || io::Error::from(io::ErrorKind::InvalidData);
    let [VERSION, methods] = read(client).await? else { return Err(invalid()) };
    client.read_exact(&mut vec![0; methods.into()]).await?;
    client.write_all(&[VERSION, 0]).await?;

    let [VERSION, CONNECT, _, kind] = read(client).await? else { return Err(invalid()) };
    let host = match kind {
        1 => Host::Ipv4(read::<4>(client).await?.into()),
        4 => Host::Ipv6(read::<16>(client).await?.into()),
        3 => {
            let mut name = vec![0; client.read_u8().await?.into()];
            client.read_exact(&mut name).await?;
            let name = String::from_utf8_lossy(&name);
            // Chromium sends an IPv6 address as a name, without its brackets.
            name.parse().map(Host::Ipv6).or_else(|_| Host::parse(&name)).map_err(|_| invalid())?
        }
        _ => return Err(invalid()),
    };
    Ok((host, client.read_u16().await?))
}

pub async fn answer(client: &mut TcpStream, answer: Answer) -> io::Result<()> {
    client.write_all(&[VERSION, answer as u8, 0, 1, 0, 0, 0, 0, 0, 0]).await
}

async fn read<const N: usize>(client: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
