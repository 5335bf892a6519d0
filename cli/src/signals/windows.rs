use tokio::process::Child;

pub struct Signals;
pub struct Signal;

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self)
    }

    pub async fn next(&mut self) -> Signal {
        let _ = tokio::signal::ctrl_c().await;
        Signal
    }
}

impl Signal {
    pub fn exit_status(&self) -> u8 {
        130
    }

    /// The console sends Ctrl-C to the command too.
    pub fn forward_to(&self, _: &Child) {}
}

pub fn terminate(child: &mut Child) {
    let _ = child.start_kill();
}
