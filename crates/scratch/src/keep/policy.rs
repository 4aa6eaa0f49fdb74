//! What becomes of one kept path. No I/O happens here.

use serde::{Deserialize, Serialize};

/// How far the job's results can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobResult {
    Succeeded,
    /// With another status than 0, or by a signal.
    Failed,
    Doubtful(Doubt),
}

/// Why a job that exited with 0 may have left half a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doubt {
    /// It may have ignored a write that was refused.
    StoreWasFull,
    /// It was sent SIGINT or SIGTERM, and handled that.
    Cancelled,
    /// A process that it left had to be killed while writing to a kept path.
    StillWriting,
}

/// What the job did with the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    Untouched,
    Absent,
    Present,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    pub job: JobResult,
    pub version: Version,
    /// Of the real path, when the job started.
    pub existed: bool,
    /// Whether another program has changed the real path since.
    pub was_changed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Replace,
    Remove,
    /// Put the job's version beside the path.
    SetAside(Reason),
    /// The job has nothing new.
    Leave,
    /// The job removed it, but that does not count.
    Spare(Reason),
    /// It exists neither before nor after a job that succeeded.
    Missing,
}

/// Why the real path stays as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    JobFailed,
    Doubtful(Doubt),
    ChangedMeanwhile,
    /// Results belong together, so none replaces the old unless all do.
    OtherPath,
}

pub(super) fn decide(Facts { job, version, existed, was_changed }: Facts) -> Action {
    let obstacle = match job {
        JobResult::Failed => Some(Reason::JobFailed),
        JobResult::Doubtful(doubt) => Some(Reason::Doubtful(doubt)),
        JobResult::Succeeded => was_changed.then_some(Reason::ChangedMeanwhile),
    };
    match (version, existed, obstacle) {
        (Version::Present, _, None) => Action::Replace,
        // Logs and test reports are wanted most after a failure, and here they displace nothing.
        (Version::Present, false, Some(Reason::JobFailed | Reason::Doubtful(Doubt::Cancelled)))
            if !was_changed =>
        {
            Action::Replace
        }
        (Version::Present, _, Some(reason)) => Action::SetAside(reason),
        (_, false, Some(Reason::JobFailed)) | (Version::Untouched, true, _) => Action::Leave,
        (_, false, _) => Action::Missing,
        (Version::Absent, true, None) => Action::Remove,
        (Version::Absent, true, Some(reason)) => Action::Spare(reason),
    }
}

impl Action {
    /// What is done instead if the real path must stay.
    pub fn hindered(self, reason: Reason) -> Self {
        match self {
            Self::Replace => Self::SetAside(reason),
            Self::Remove => Self::Spare(reason),
            other => other,
        }
    }

    pub fn reason(self) -> Option<Reason> {
        match self {
            Self::SetAside(reason) | Self::Spare(reason) => Some(reason),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: Facts = Facts {
        job: JobResult::Succeeded,
        version: Version::Present,
        existed: true,
        was_changed: false,
    };

    #[test]
    fn an_old_result_gives_way_only_to_a_good_one() {
        assert_eq!(decide(GOOD), Action::Replace);
        for (facts, reason) in [
            (Facts { job: JobResult::Failed, ..GOOD }, Reason::JobFailed),
            (
                Facts { job: JobResult::Doubtful(Doubt::StoreWasFull), ..GOOD },
                Reason::Doubtful(Doubt::StoreWasFull),
            ),
            (Facts { was_changed: true, ..GOOD }, Reason::ChangedMeanwhile),
        ] {
            assert_eq!(decide(facts), Action::SetAside(reason));
            assert_eq!(decide(Facts { version: Version::Absent, ..facts }), Action::Spare(reason));
        }
        assert_eq!(decide(Facts { version: Version::Absent, ..GOOD }), Action::Remove);
    }

    #[test]
    fn a_failed_job_takes_only_a_place_that_is_still_free() {
        let failed = Facts { job: JobResult::Failed, existed: false, ..GOOD };
        assert_eq!(decide(failed), Action::Replace);
        let taken = Facts { was_changed: true, ..failed };
        assert_eq!(decide(taken), Action::SetAside(Reason::JobFailed));
    }

    #[test]
    fn a_path_that_never_existed_is_an_error_unless_the_job_failed() {
        for version in [Version::Untouched, Version::Absent] {
            let never = Facts { version, existed: false, ..GOOD };
            assert_eq!(decide(never), Action::Missing);
            assert_eq!(decide(Facts { job: JobResult::Failed, ..never }), Action::Leave);
        }
    }
}
