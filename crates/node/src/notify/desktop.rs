//! The system's own program for showing a notification. The text is never part of a script.

use tokio::process::Command;

use super::message::Message;

const APPLESCRIPT: &str =
    "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run";
/// A toast needs a registered application, so it is shown as PowerShell's own.
const POWERSHELL: &str = r"
$manager = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, ContentType = WindowsRuntime]
$toast = $manager::GetTemplateContent('ToastText02')
$lines = $toast.GetElementsByTagName('text')
$lines.Item(0).InnerText = $env:ENVLINK_HEADING
$lines.Item(1).InnerText = $env:ENVLINK_TEXT
$manager::CreateToastNotifier('{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\WindowsPowerShell\v1.0\powershell.exe').Show($toast)";

pub(super) fn command(message: &Message) -> Command {
    let (heading, text) = (message.heading(), message.public_text());
    let mut command;
    if cfg!(windows) {
        command = Command::new("powershell");
        command.args(["-NoProfile", "-NonInteractive", "-Command", POWERSHELL]);
        command.env("ENVLINK_HEADING", heading).env("ENVLINK_TEXT", text);
    } else if cfg!(target_os = "macos") {
        command = Command::new("osascript");
        command.args(["-e", APPLESCRIPT, heading, &text]);
    } else {
        // A body would be read as markup, and a summary is not.
        command = Command::new("notify-send");
        command.args(["--app-name=envlink", "--", &format!("{heading}: {text}")]);
    }
    command
}
