//! A script that has a login: one ordinary borrow, driven by the script's commands.

use std::{io::Write, sync::Arc, time::Duration};

use borrowser_proto::{BorrowOutcome, EndCause, Verdict, borrow_response::Event};
use borrowser_shared::{
    Error, Reason, Result, error,
    files::{create_private_dir, private_file},
    ids::{Name, RequestId},
    sign_in,
    state_files::write,
};
use serde_json::json;
use tokio::sync::mpsc;

use super::{
    control::{self, Command, Request},
    process::{Exit, Process},
    state::Outcome,
    step::{Attempt, Execution},
};
use crate::{
    borrow::{Ending, Lent, Live, Loan, Stop, Terms, View},
    cloud::Order,
    sandbox::{CDP_ADDRESS, SessionFolders},
    web,
};

/// Why a script is over.
enum Over {
    Exited(Exit),
    SignedOut(Error),
    BorrowEnded(Ending),
}

/// A script's borrow, and the browser that it has at the moment.
struct Driven<'a, 'b> {
    loan: &'b mut Loan<'a>,
    lent: Option<Lent>,
    /// Only its first browser is checked.
    vetted: bool,
}

impl Execution<'_> {
    /// Returns the step's outcome, unless the step goes on. Either way the state is written back
    /// if it should be, every process has gone, and the login is scrubbed.
    pub(super) async fn script_with_login(
        &mut self,
        attempt: &mut Attempt,
        session: &Name,
    ) -> Result<Option<Outcome>> {
        let (harness, halt) = (self.harness, self.halt);
        let cloud = Order::parse(
            self.input.cloud.as_ref(),
            Some(Duration::from_millis(attempt.step.timeout_ms)),
        )?;
        let terms = Terms::of_step(
            self.id.clone(),
            session.clone(),
            attempt.step.persist,
            attempt.step.check,
            cloud,
        );
        let (live, _registration) = harness.new_borrow(&self.caller, &terms)?;
        harness.insert_record(&self.caller, &RequestId::generate(), &live).await?;

        let (journal, mut views) = (attempt.journal.clone(), live.watch());
        let pass_notices_on =
            || live.borrow().notices.into_iter().for_each(|text| journal.notice(text));
        let alongside = async {
            let mut aside = None;
            loop {
                tokio::select! {
                    _ = views.changed() => {
                        pass_notices_on();
                        let View { borrow, progress, .. } = views.borrow().clone();
                        if matches!(progress, Some(Event::WaitingForLock(_))) && borrow.version == 0 {
                            journal.notice(format!("a step had to wait for the writer lock of '{session}'"));
                            aside.get_or_insert_with(|| harness.scheduler.step_aside());
                        } else {
                            aside = None;
                        }
                    }
                    () = halt.cancelled(), if live.end_requested().is_none() => live.request_end(EndCause::Shutdown, Verdict::Keep),
                }
            }
        };
        let result = tokio::select! {
            result = self.borrow_for_script(attempt, &terms, &live) => result,
            never = alongside => never,
        };
        harness
            .end_borrow_with(
                &live,
                result.as_ref().map(|(outcome, _)| *outcome).map_err(Stop::clone),
            )
            .await;
        pass_notices_on();

        Ok(match result {
            Ok((_, Over::Exited(exit))) => exit.stops("script", &attempt.step),
            Ok((_, Over::SignedOut(cause))) => Some(Outcome::NeedsLogin(cause)),
            Ok((_, Over::BorrowEnded(Ending { cause, .. }))) | Err(Stop::Cancelled(cause)) => {
                Some(after_early_end(cause, session))
            }
            Err(Stop::Failed(error))
                if matches!(error.reason, Reason::SessionStale | Reason::SessionNeedsLogin) =>
            {
                Some(Outcome::NeedsLogin(error))
            }
            Err(Stop::Failed(error)) => return Err(error),
        })
    }

    async fn borrow_for_script(
        &mut self,
        attempt: &mut Attempt,
        terms: &Terms,
        live: &Arc<Live>,
    ) -> Result<(BorrowOutcome, Over), Stop> {
        let caller = self.caller.clone();
        let mut loan = Loan::open(self.harness, &caller, terms, live).await?;
        let mut driven = Driven { loan: &mut loan, lent: None, vetted: false };
        let over = self.run_script(attempt, &mut driven, live).await;
        let ending = match &over {
            Ok(Over::BorrowEnded(ending)) => *ending,
            Ok(Over::SignedOut(_)) => {
                Ending { cause: EndCause::Client, verdict: Verdict::SignedOut }
            }
            // Persist means persist, whatever became of the script.
            _ => EndCause::Client.into(),
        };
        live.note_end(ending.cause);
        let settled = driven.settle(ending).await;
        loan.close().await;
        let outcome = match settled? {
            BorrowOutcome::Discarded if live.borrow().stored_version > 0 => BorrowOutcome::Stored,
            outcome => outcome,
        };
        Ok((outcome, over?))
    }

    async fn run_script(
        &mut self,
        attempt: &mut Attempt,
        driven: &mut Driven<'_, '_>,
        live: &Arc<Live>,
    ) -> Result<Over, Stop> {
        attempt.network =
            Some((driven.loan.grant.session.clone(), driven.loan.grant.proxy_url.clone()));
        self.begin(attempt).await?;
        driven.loan.mark_active().await?;
        let folders = driven.show_state().await?;
        if attempt.step.check {
            driven.launch().await?;
            // The visit may have spent the token that the script has just been shown.
            if driven.loan.policy.exclusive {
                driven.export().await?;
            }
        }
        let (mut process, ports) = self
            .start_process(attempt, &attempt.step.script, driven.loan.route(), Some(&folders))
            .await?;
        let (requests, mut asked) = mpsc::channel(1);
        process.services.spawn(control::serve(ports.commands, requests, live.clone()));
        process.services.spawn(web::serve(ports.cdp, None, self.harness.gateway.router()));

        let over = self.obey(attempt, &mut process, driven, &mut asked).await;
        self.workspace = Some(process.end().await);
        over
    }

    async fn obey(
        &self,
        attempt: &Attempt,
        process: &mut Process,
        driven: &mut Driven<'_, '_>,
        asked: &mut mpsc::Receiver<Request>,
    ) -> Result<Over, Stop> {
        loop {
            let Request { command, answer } = tokio::select! {
                biased;
                exit = process.exit(attempt.deadline, self.halt) => return Ok(match exit? {
                    Exit::Status(status) if status == i32::from(sign_in::SIGNED_OUT) => driven.signed_out(""),
                    exit => Over::Exited(exit),
                }),
                ending = driven.loan.until_the_end(driven.lent.as_ref()) => return Ok(Over::BorrowEnded(ending)),
                Some(request) = asked.recv() => request,
            };
            let text = match command {
                Command::Launch => driven.launch().await?,
                Command::Export => driven.export().await.map(|()| String::new())?,
                Command::Invalid(why) => return Ok(driven.signed_out(&why)),
            };
            let _ = answer.send(text);
        }
    }
}

impl Driven<'_, '_> {
    /// Returns the CDP URL. A browser that runs already is the answer to a second call.
    async fn launch(&mut self) -> Result<String, Stop> {
        let lent = match self.lent.take() {
            Some(lent) => lent,
            None => {
                let lent = self.loan.launch(Some(&format!("ws://{CDP_ADDRESS}"))).await?;
                if std::mem::replace(&mut self.vetted, true) {
                    lent
                } else {
                    self.loan.vet(lent).await?
                }
            }
        };
        Ok(self.lent.insert(lent).url().expose().to_owned())
    }

    /// What follows starts from the stored state, which is now this browser's if it persists.
    async fn export(&mut self) -> Result<()> {
        if self.lent.is_some() {
            self.settle(EndCause::Client.into()).await?;
            self.show_state().await?;
        }
        Ok(())
    }

    fn signed_out(&self, why: &str) -> Over {
        let name = self.loan.grant.session.as_ref().map_or("", |session| &session.name);
        let why = if why.is_empty() { String::new() } else { format!(" ({why})") };
        let cause = error!(
            SessionStale,
            "the script found '{name}' signed out{why}; {}",
            sign_in::advice(name)
        );
        Over::SignedOut(self.loan.about_this_login(cause))
    }

    async fn settle(&mut self, ending: Ending) -> Result<BorrowOutcome> {
        self.loan.settle(self.lent.take(), ending).await
    }

    /// Materializes the base version, with the files that describe it to the script.
    async fn show_state(&mut self) -> Result<SessionFolders> {
        let folders = SessionFolders {
            files: self.loan.workdir.path().join("session"),
            profile: self.loan.workdir.profile(),
        };
        let (version, stored) = (self.loan.grant.version, self.loan.materialize().await?);
        let format = if stored.tree.is_empty() { "storage_state" } else { "profile_dir" };
        let meta = json!({"format": format, "version": version}).to_string() + "\n";
        create_private_dir(&folders.files)?;
        for (name, text) in
            [("state.meta.json", meta), ("state.json", write::storage_state(&stored.overlay)?)]
        {
            private_file()
                .create(true)
                .truncate(true)
                .open(folders.files.join(name))?
                .write_all(text.as_bytes())?;
        }
        Ok(folders)
    }
}

fn after_early_end(cause: EndCause, session: &Name) -> Outcome {
    Outcome::Failed(match cause {
        EndCause::Operator => {
            error!(StepInterrupted, "somebody ended the step's borrow; start the run again")
        }
        EndCause::SessionRemoved => {
            error!(SessionNotFound, "session '{session}' was removed during the step")
        }
        EndCause::DiskLimit => error!(
            DiskFull,
            "the browser's profile and downloads outgrew BORROWSER_SANDBOX_DISK; raise it"
        ),
        EndCause::Lifetime => {
            error!(
                StepTimeout,
                "the browser's time ran out; for a cloud one, raise --provider-timeout"
            )
        }
        _ => return Outcome::CutOff,
    })
}
