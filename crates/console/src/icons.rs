//! Line drawings on a grid of 24, in the colour of the text around them.

use maud::{Markup, Render, html};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Icon {
    Alert,
    Back,
    Bell,
    Check,
    File,
    Home,
    List,
    Lock,
    Machine,
    Plug,
    Plus,
    Shield,
    Stop,
    Tool,
    Tree,
}

impl Render for Icon {
    fn render(&self) -> Markup {
        let path = match self {
            Self::Alert => "M12 4 21 20H3ZM12 10v4.5M12 17.2v.1",
            Self::Back => "m14 6-6 6 6 6",
            Self::Bell => "M4.5 17h15L18 14v-4a6 6 0 0 0-12 0v4ZM10 20.5h4",
            Self::Check => "m5 12.5 4.5 4.5L19 7.5",
            Self::File => "M6 3h8l5 5v13H6ZM14 3v5h5",
            Self::Home => "M4 11 12 4l8 7v9h-5.5v-5.5h-5V20H4Z",
            Self::List => "M9 6h11M9 12h11M9 18h11M4.5 6h.1M4.5 12h.1M4.5 18h.1",
            Self::Lock => "M5 11h14v9H5ZM8 11V8a4 4 0 0 1 8 0v3",
            Self::Machine => "M3.5 5h17v11h-17ZM12 16v4M8 20h8",
            Self::Plug => "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0ZM12 17v4",
            Self::Plus => "M12 5v14M5 12h14",
            Self::Shield => "m12 3 7.5 3v6c0 4-3 7.5-7.5 9-4.5-1.5-7.5-5-7.5-9V6Z",
            Self::Stop => "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18ZM9.5 9.5h5v5h-5Z",
            Self::Tool => "m5 7 5 5-5 5M13 17h6",
            Self::Tree => "M4 5h16M7 5v14h3M7 12h3M14 12h6M14 19h6",
        };
        html! { svg.icon viewBox="0 0 24 24" aria-hidden="true" { path d=(path) {} } }
    }
}
