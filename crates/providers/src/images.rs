//! The attachments that a model is shown as images, besides being told where they are.

use std::io::Read;
use std::path::Path;

use envlink_lifecycle::Attachment;
use envlink_platform::files::open_regular_file;
use envlink_policy::text::quoted;

/// What every vendor's API takes.
const TYPES: [&str; 4] = ["image/gif", "image/jpeg", "image/png", "image/webp"];
/// In base64 this is 5 MB, the least that a vendor allows.
const LARGEST: usize = 3_750_000;
/// An agent is ended if 16 MiB of its input are unread.
const LARGEST_TOTAL: usize = 2 * LARGEST;

pub(crate) struct Image {
    pub(crate) media_type: &'static str,
    pub(crate) bytes: Vec<u8>,
}

/// The images in `folder` that `message` announces, and a warning for each that is too large.
pub(crate) fn attached_to(message: &str, folder: &Path) -> (Vec<Image>, Vec<String>) {
    let (mut images, mut warnings, mut room) = (Vec::new(), Vec::new(), LARGEST_TOTAL);
    for path in Attachment::announced(message, folder) {
        match read(path) {
            Some(image) if image.bytes.len() <= LARGEST.min(room) => {
                room -= image.bytes.len();
                images.push(image);
            }
            Some(_) => warnings.push(format!(
                "{} is too large to show to the model, which only gets its path: the limit is 3.75 MB for an image, \
                 and 7.5 MB for a message's images",
                quoted(&path.file_name().unwrap_or_default().to_string_lossy())
            )),
            None => {}
        }
    }
    (images, warnings)
}

fn read(path: &Path) -> Option<Image> {
    let mut bytes = Vec::new();
    open_regular_file(path).ok()?.take(LARGEST as u64 + 1).read_to_end(&mut bytes).ok()?;
    let media_type = Some(infer::get(&bytes)?.mime_type()).filter(|own| TYPES.contains(own))?;
    Some(Image { media_type, bytes })
}
