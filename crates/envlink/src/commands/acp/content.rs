//! An editor's prompt as a message. The agent has the same files at another path, so they are named from
//! the session's folder.

use std::path::{Path, PathBuf};

use data_encoding::BASE64;
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, Result};
use serde_json::Value;
use url::Url;

use super::updates::fenced;
use crate::commands::conversation::Message;

/// Writes its images to `scratch`.
pub(super) fn message(blocks: &Value, folder: &Path, scratch: &Path) -> Result<Message> {
    let (mut message, mut excerpts) = (Message::default(), String::new());
    for block in blocks.as_array().into_iter().flatten() {
        let resource = block.get("resource").unwrap_or(block);
        let (name, outside) = locate(resource["uri"].as_str().unwrap_or_default(), folder);
        match (block["type"].as_str().unwrap_or_default(), resource["text"].as_str()) {
            ("text", text) => message.text += text.unwrap_or_default(),
            ("image", _) => {
                message.files.push(save_image(block, scratch, message.files.len() + 1)?)
            }
            ("resource", Some(text)) => {
                message.text += &name;
                excerpts += &format!("\n\n{name}:\n{}", fenced(text));
            }
            ("resource" | "resource_link", _) => {
                message.text += &name;
                message.files.extend(outside);
            }
            (other, _) => {
                return Err(Error::invalid(format!(
                    "a prompt cannot have content of the type {}",
                    quoted(other)
                )));
            }
        }
    }
    message.text += &excerpts;
    if message.text.trim().is_empty() && !message.files.is_empty() {
        message.text = "Look at this.".to_owned();
    }
    Ok(message)
}

/// What to call a resource, and the file to attach if it is not in `folder`.
fn locate(uri: &str, folder: &Path) -> (String, Option<PathBuf>) {
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file");
    let Some((path, url)) = url.and_then(|url| Some((url.to_file_path().ok()?, url))) else {
        return (uri.to_owned(), None);
    };
    let lines = url.fragment().map(|lines| format!("#{lines}")).unwrap_or_default();
    match path.strip_prefix(folder) {
        Ok(within) => (format!("`{}{lines}`", within.display()), None),
        Err(_) => {
            (format!("`{}{lines}`", path.file_name().unwrap_or_default().display()), Some(path))
        }
    }
}

fn save_image(block: &Value, scratch: &Path, number: usize) -> Result<PathBuf> {
    let data = block["data"].as_str().unwrap_or_default();
    let bytes =
        BASE64.decode(data.as_bytes()).map_err(|_| Error::invalid("an image is not in base64"))?;
    let kind = block["mimeType"].as_str().unwrap_or_default().trim_start_matches("image/");
    let extension = String::from_iter(kind.chars().take_while(char::is_ascii_alphanumeric));
    let path = scratch.join(format!("image-{number}.{extension}"));
    std::fs::write(&path, bytes).map_err(|cause| {
        Error::new(Code::OrchestrationError, format!("an image cannot be saved: {cause}"))
    })?;
    Ok(path)
}
