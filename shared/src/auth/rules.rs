//! Which role may make which call. A call that is not listed is denied.

use borrowser_proto::Role;

use super::Caller;
use crate::{Result, fail};

enum Rule {
    AnyToken,
    AtLeast(Role),
    /// The handler holds a harness to what its grant or lease allows.
    AtLeastOrHarness(Role),
    DeploymentAdmin,
    Harness,
}

/// Probes carry no token, and learn only that the service is up.
pub(crate) fn is_public(path: &str) -> bool {
    path.starts_with("/grpc.health.v1.Health/")
}

pub(super) fn method_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(crate) fn known_method(path: &str) -> Option<&str> {
    rule(path).filter(|_| path.starts_with("/borrowser.")).map(|_| method_name(path))
}

fn rule(path: &str) -> Option<Rule> {
    use Role::{Admin, Borrower, Operator};
    if path.starts_with("/grpc.reflection.") {
        return Some(Rule::AnyToken);
    }
    Some(match method_name(path.strip_prefix("/borrowser.v1.")?) {
        "WhoAmI" => Rule::AnyToken,
        "GetSession" | "ListSessions" | "ListVersions" | "Borrow" | "GetBorrow" | "ListBorrows"
        | "EndBorrow" | "Diagnose" => Rule::AtLeast(Borrower),
        "StartRun" | "GetRun" | "ListRuns" | "WatchRun" | "DownloadRunOutput" | "CancelRun" => {
            Rule::AtLeast(Borrower)
        }
        "CreateConsoleLink" => Rule::AtLeast(Borrower),
        "OpenLoginWindow" | "CreateLoginLink" => Rule::AtLeast(Operator),
        "SetProviderKey" | "SetWebhook" | "GetWebhook" | "TestWebhook" => Rule::AtLeast(Admin),
        // It can name any browser under the harness's key, which serves every tenant.
        "AdoptCloudRecord" => Rule::DeploymentAdmin,
        "ApproveRuns" | "RejectRun" | "ListCloudRecords" | "SweepCloud" | "CheckProvider" => {
            Rule::AtLeast(Operator)
        }
        "WatchSessions" => Rule::AtLeastOrHarness(Borrower),
        "CreateSession" | "UpdateSession" | "DeleteSession" | "ImportVersion" | "ExportVersion"
        | "RollbackVersion" | "VerifyVersions" => Rule::AtLeast(Operator),
        "HoldLock" | "CommitVersion" | "DownloadVersion" => Rule::AtLeastOrHarness(Operator),
        "CreateToken" | "ListTokens" | "RevokeToken" | "ListAuditEvents" => Rule::AtLeast(Admin),
        "CreateTenant" | "UpdateTenant" | "ListTenants" | "DeleteTenant" | "ListKeys"
        | "RotateKey" | "RetireKey" => Rule::DeploymentAdmin,
        "OpenBorrow"
        | "ReportSignedOut"
        | "CloseBorrow"
        | "InspectSession"
        | "RecordEvent"
        | "AllowHost"
        | "ClaimCheck"
        | "ListStandbySessions" => Rule::Harness,
        _ => return None,
    })
}

pub(super) fn check(caller: &Caller, path: &str) -> Result<()> {
    let method = method_name(path);
    match rule(path) {
        Some(Rule::AnyToken) => Ok(()),
        Some(Rule::Harness | Rule::AtLeastOrHarness(_)) if caller.role == Role::Harness => Ok(()),
        Some(Rule::AtLeast(role) | Rule::AtLeastOrHarness(role)) => {
            caller.require_role(role, method)
        }
        Some(Rule::DeploymentAdmin) if caller.administers_deployment() => Ok(()),
        Some(Rule::DeploymentAdmin) => {
            fail!(PermissionDenied, "{method} needs an admin token of the tenant 'default'")
        }
        Some(Rule::Harness) => fail!(PermissionDenied, "{method} is for a harness; call Borrow"),
        None => fail!(PermissionDenied, "no role may call {method}; check the server's version"),
    }
}
