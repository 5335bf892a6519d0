use rustix::process::{Pid, Signal as Number};
use tokio::{
    process::Child,
    signal::unix::{Signal as Handler, SignalKind, signal},
};

const FORWARDED: [Number; 6] =
    [Number::INT, Number::TERM, Number::HUP, Number::QUIT, Number::USR1, Number::USR2];

pub struct Signals(Vec<(Number, Handler)>);
pub struct Signal(Number);

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        let caught =
            FORWARDED.into_iter().filter(|number| *number != Number::HUP || !is_under_nohup());
        caught
            .map(|number| Ok((number, signal(SignalKind::from_raw(number.as_raw()))?)))
            .collect::<std::io::Result<_>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        let arrivals = self.0.iter_mut().map(|(_, handler)| Box::pin(handler.recv()));
        let arrived = futures::future::select_all(arrivals).await.1;
        Signal(self.0[arrived].0)
    }
}

/// A handler would undo `nohup`, for this process and for the command. Only Linux tells.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (Number::HUP.as_raw() - 1) != 0)
}

impl Signal {
    pub fn exit_status(&self) -> u8 {
        128 + self.0.as_raw() as u8
    }

    pub fn forward_to(&self, child: &Child) {
        // The terminal has sent its keys' signals to the command already.
        let terminal = std::fs::File::open("/dev/tty")
            .ok()
            .and_then(|tty| rustix::termios::tcgetpgrp(tty).ok());
        let from_keyboard = [Number::INT, Number::QUIT].contains(&self.0)
            && terminal == Some(rustix::process::getpgrp());
        if let Some(pid) =
            child.id().and_then(|id| Pid::from_raw(id as i32)).filter(|_| !from_keyboard)
        {
            let _ = rustix::process::kill_process(pid, self.0);
        }
    }
}

pub fn terminate(child: &mut Child) {
    Signal(Number::TERM).forward_to(child);
}
