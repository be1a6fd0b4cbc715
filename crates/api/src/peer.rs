//! Commands going over a link, and the events that come back.

use envlink_lifecycle::{Attachment, Isolation, PeerCommand, Receipt, Report, TaskSpec, TaskState};
use envlink_policy::{
    Description, Leftover, Listing, Load, ObjectId, ProjectName, Result, TaskId, Terms,
};

use crate::{Greeting, Part};

messages! {
    Deliver = v1::DeliverRequest { orders: Vec<Part<PeerCommand>>, cursor: u64 }
    DeliverWithCode = v1::DeliverWithCodeRequest { order: PeerCommand, update: CodeUpdate }
    CodeUpdate = v1::CodeUpdate { since: ObjectId, bundle: Vec<u8> }
    Answers = v1::Answers { answers: Vec<Result<Receipt>> }

    Upload = v1::UploadRequest { attachment: Attachment, offset: u64, bytes: Vec<u8>, is_code: bool }
    Uploaded = v1::Uploaded { stored: u64 }

    OfferCode = v1::OfferCodeRequest {
        brief: TaskSpec,
        commits: Vec<ObjectId>,
        only_asks: bool,
        shallow: Vec<ObjectId>,
        submodules: Vec<String>,
        has_all_files: bool,
        sync: Option<SyncCode>,
    }
    SyncCode = v1::SyncCode { task_id: TaskId, context: ObjectId }
    #[derive(Default)]
    CodeOffered = v1::CodeOffered {
        project: Option<ProjectName>,
        isolation: Option<Isolation>,
        known: Vec<ObjectId>,
        differs: bool,
        is_partial: bool,
    }
    ImportCode = v1::ImportCodeRequest { brief: TaskSpec, pack: Attachment, sync: Option<SyncCode> }
    CodeImported = v1::CodeImported {
        is_usable: bool,
        missing: Vec<ObjectId>,
        missing_lfs: Vec<ObjectId>,
        left_out: Listing,
        pointers: Listing,
        lacks_history: bool,
    }
    FetchChanges = v1::FetchChangesRequest { task_id: TaskId, sha256: Option<ObjectId>, offset: u64, latest: bool }
    ChangesPiece = v1::ChangesPiece {
        commit: ObjectId,
        base: Option<ObjectId>,
        note: Option<String>,
        left_behind: Vec<Leftover>,
        left_behind_count: u64,
        sha256: Option<ObjectId>,
        size: u64,
        offset: u64,
        bytes: Vec<u8>,
    }
    ConfirmChanges = v1::ConfirmChangesRequest {
        task_id: TaskId,
        commit: ObjectId,
        remove_workspace: bool,
        force: bool,
    }
    Acknowledged = v1::Acknowledged { workspace_removed: bool }

    Subscribe = v1::SubscribeRequest {
        cursor: u64,
        greeting: Greeting,
        open_tasks: Vec<OpenTask>,
        addresses: Vec<String>,
    }
    OpenTask = v1::OpenTask { task_id: TaskId, revision: u64 }
    #[derive(Default)]
    EventBatch = v1::News {
        opening: Option<Opening>,
        terms: Option<Terms>,
        addresses: Vec<String>,
        events: Vec<Event>,
        description: Option<Part<Description>>,
        load: Option<Load>,
    }
    Opening = v1::Opening { greeting: Greeting, cursor: u64, unknown_tasks: Vec<TaskId> }
    Event = v1::Event {
        cursor: u64,
        task_id: TaskId,
        state: Option<Part<TaskState>>,
        report: Option<Report>,
    }
}
