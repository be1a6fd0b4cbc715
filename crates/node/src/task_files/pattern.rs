//! The paths and globs by which a caller names files.

use envlink_policy::text::quoted;
use envlink_policy::{Error, Result, is_plain_name, limits};
use glob::MatchOptions;

/// As in a shell, a wildcard does not match a leading dot.
const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

#[derive(Clone)]
pub(super) struct Pattern {
    pub(super) typed: String,
    pub(super) parts: Vec<Part>,
}

#[derive(Clone)]
pub(super) enum Part {
    Name(String),
    Glob(glob::Pattern),
    /// `**`: any number of folders.
    Folders,
}

impl Pattern {
    pub(super) fn parse_all(typed: &[String]) -> Result<Vec<Self>> {
        limits::PATTERNS.check(typed.len())?;
        if typed.is_empty() {
            return Err(Error::invalid("no file is named"));
        }
        typed.iter().map(|own| Self::parse(own)).collect()
    }

    fn parse(typed: &str) -> Result<Self> {
        limits::REASON.check_text(typed)?;
        let names = Vec::from_iter(typed.split('/').filter(|name| !matches!(*name, "" | ".")));
        if typed.is_empty()
            || typed.starts_with('/')
            || !names.iter().all(|name| is_plain_name(name))
        {
            let message = format!("{} leaves the task's folder, or leads into .git", quoted(typed));
            return Err(
                Error::invalid(message).help("give a path from the folder in which the task ran")
            );
        }
        let part = |name: &str| match glob::Pattern::new(name) {
            _ if name == "**" => Part::Folders,
            Ok(glob) if name.contains(['*', '?', '[']) => Part::Glob(glob),
            _ => Part::Name(name.to_owned()),
        };
        let mut parts = Vec::from_iter(names.into_iter().map(part));
        parts.dedup_by(|next, first| matches!((first, next), (Part::Folders, Part::Folders)));
        limits::DEEP_WILDCARDS
            .check(parts.iter().filter(|part| matches!(part, Part::Folders)).count())?;
        Ok(Self { typed: typed.to_owned(), parts })
    }

    /// Whether it names `path`, or a folder that this is in. No pattern names a path that is not plain.
    pub(super) fn matches(&self, path: &str) -> bool {
        let names = Vec::from_iter(path.split('/'));
        is_plain_path(path) && matches(&self.parts, &names)
    }
}

impl Part {
    pub(super) fn matches(&self, name: &str) -> bool {
        match self {
            Self::Name(own) => own == name,
            // A name such as `[id].js` stands for itself too.
            Self::Glob(glob) => glob.as_str() == name || glob.matches_with(name, OPTIONS),
            Self::Folders => !name.starts_with('.'),
        }
    }
}

pub(super) fn is_plain_path(path: &str) -> bool {
    path.len() <= 4_096 && path.split('/').all(is_plain_name)
}

fn matches(parts: &[Part], names: &[&str]) -> bool {
    let [part, later @ ..] = parts else { return true };
    let rest = names.split_first().filter(|(name, _)| part.matches(name)).map(|(_, rest)| rest);
    match part {
        Part::Folders => matches(later, names) || rest.is_some_and(|rest| matches(parts, rest)),
        _ => rest.is_some_and(|rest| matches(later, rest)),
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn a_pattern_matches_its_files_and_those_in_its_folders_and_never_a_way_out() {
        let matches = |typed, path| Pattern::parse(typed).unwrap().matches(path);
        for (typed, path) in [
            ("./dist/", "dist/.a/b"),
            ("*.o", "a.o"),
            ("**/*.o", "a.o"),
            ("a/**/*.o", "a/b/c/d.o"),
            ("[id].js", "[id].js"),
            (".", "a"),
        ] {
            assert!(matches(typed, path), "{typed} {path}");
        }
        for (typed, path) in [
            ("dist", "distant"),
            ("*.o", "b/a.o"),
            ("*", ".env"),
            ("dist", "dist/../a"),
            (".", ".GIT/config"),
            (".", "/etc/a"),
            ("a", "a//b"),
        ] {
            assert!(!matches(typed, path), "{typed} {path}");
        }
        assert!(
            ["", "..", "/etc/passwd", "a/../../b", ".git/config", r"a\b"]
                .iter()
                .all(|typed| Pattern::parse(typed).is_err())
        );
    }

    #[test]
    fn no_pattern_leads_out_of_the_folder_or_into_git() {
        let path = r"((a|b|\*|\*\*|\.|\.\.|\.git|\.GIT\.|[ab.*?\\:\[\]/\x1b]{1,3})/){0,2}(a|\*|\.\.|\.git)";
        let is_inside = |name: &str| {
            !["", ".", "..", ".git", ".GIT."].contains(&name) && !name.contains(['/', '\\', ':'])
        };
        envlink_fuzz::holds((path, path), |(typed, path)| {
            let Some(pattern) = envlink_fuzz::accepted(Pattern::parse(&typed)) else {
                return false;
            };
            for part in &pattern.parts {
                assert!(!matches!(part, super::Part::Name(name) if !is_inside(name)));
            }
            assert!(!pattern.matches(&path) || path.split('/').all(is_inside));
            assert_eq!(pattern.matches(&typed), super::is_plain_path(&typed));
            true
        });
    }
}
