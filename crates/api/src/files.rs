//! Fetching files from a task's folder.

use std::path::PathBuf;

use envlink_policy::TaskId;

messages! {
    FetchFiles = v1::FetchFilesRequest { task: String, patterns: Vec<String>, to: Option<PathBuf>, overwrite: bool }

    ListFiles = v1::ListFilesRequest { task_id: TaskId, patterns: Vec<String> }
    TaskFiles = v1::TaskFiles { files: Vec<TaskFile> }
    ReadFiles = v1::ReadFilesRequest { task_id: TaskId, files: Vec<FilePosition> }
    FilePosition = v1::read_files_request::Position { path: String, offset: u64 }
    FilePiece = v1::FilePiece { bytes: Vec<u8>, sha256: Option<String> }
}

answers! {
    FetchedFiles = v1::FetchedFiles { folder: PathBuf, files: Vec<TaskFile>, note: Option<String> }
    TaskFile = v1::TaskFile { path: String, size: u64, executable: bool, written: bool }
}
