//! `borrows ls`, `show` and `end`.

use borrowser_proto::{EndBorrowRequest, GetBorrowRequest, ListBorrowsRequest};
use borrowser_shared::Result;

use crate::{
    args::BorrowsCommand,
    client::{Client, pages},
    output::Output,
    views,
};

pub async fn run(client: &Client, output: Output, command: BorrowsCommand) -> Result<()> {
    match command {
        BorrowsCommand::Ls { session, limit } => {
            let borrows = pages(limit, async |page_size, page_token| {
                let request = ListBorrowsRequest {
                    session: session.clone().unwrap_or_default(),
                    page_size,
                    page_token,
                    live_only: false,
                };
                let page = client.borrows().list_borrows(request).await?.into_inner();
                Ok((page.borrows, page.next_page_token))
            });
            let columns =
                ["id", "session", "borrower", "persist", "state", "outcome", "created_at"];
            output.list(borrows.await?.iter().map(views::borrow), &columns, "no borrows yet");
        }
        BorrowsCommand::Show { id } => {
            let found = client.borrows().get_borrow(GetBorrowRequest { id }).await?.into_inner();
            output.details(&views::borrow(&found.borrow.unwrap_or_default()));
        }
        BorrowsCommand::End { id } => {
            let ended = client
                .borrows()
                .end_borrow(EndBorrowRequest { id })
                .await?
                .into_inner()
                .borrow
                .unwrap_or_default();
            output.details(&views::borrow(&ended));
            return ended.failure.map_or(Ok(()), |failure| Err(failure.into()));
        }
    }
    Ok(())
}
