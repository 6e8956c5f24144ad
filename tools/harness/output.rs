//! Result files: refused before measuring if they cannot be written, and never half-written.

use std::{
    fs::{self, OpenOptions, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tempfile::NamedTempFile;

pub use crate::spreadsheet::spreadsheet_text;
use crate::{
    document::Document,
    report::{self, Saved},
    spreadsheet,
};

/// Where results go.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Results")]
pub struct Outputs {
    /// Write the result as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the rows as CSV; - is standard output
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write a self-contained page of plots; - is standard output
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

type Render = fn(&Document) -> Result<Vec<u8>>;

impl Outputs {
    fn requested(&self) -> impl Iterator<Item = (&'static str, &Path, Render)> {
        let all: [(_, _, Render); 3] = [
            ("--json", &self.json, json),
            ("--csv", &self.csv, spreadsheet::csv),
            ("--html", &self.html, html),
        ];
        all.into_iter()
            .filter_map(|(flag, path, render)| Some((flag, path.as_deref()?, render)))
    }

    /// Whether a result goes to standard output, which then carries nothing else.
    pub fn take_stdout(&self) -> bool {
        self.requested().any(|(_, path, _)| is_stdout(path))
    }

    /// The file that the page of plots goes to.
    pub fn page(&self) -> Option<&Path> {
        self.html.as_deref().filter(|path| !is_stdout(path))
    }

    /// Refuses paths that cannot be written, or that would overwrite each other.
    pub fn check(&self) -> Result<()> {
        self.check_with(&[], None)
    }

    /// [`check`](Self::check), along with a command's own flags for files, and its input.
    pub fn check_with(&self, own: &[(&'static str, &Path)], input: Option<&Path>) -> Result<()> {
        let input = input.and_then(|path| fs::canonicalize(path).ok());
        let shared = self.requested().map(|(flag, path, _)| (flag, path));
        let mut taken: Vec<(&str, PathBuf)> = Vec::new();
        for (flag, path) in shared.chain(own.iter().copied()) {
            check_writable(path).context(flag)?;
            let place = if is_stdout(path) {
                PathBuf::from("standard output")
            } else if is_stream(path) {
                continue;
            } else {
                resolve(path)?
            };
            ensure!(
                input.as_ref() != Some(&place),
                "{flag} would overwrite the input"
            );
            if let Some((other, _)) = taken.iter().find(|(_, earlier)| *earlier == place) {
                bail!("{other} and {flag} both write to {}", place.display());
            }
            taken.push((flag, place));
        }
        Ok(())
    }

    /// Writes every requested form, even if an earlier one fails.
    pub fn write(&self, document: &Document) -> Result<()> {
        all_of(
            self.requested()
                .map(|(_, path, render)| write_atomically(path, &render(document)?)),
        )
    }

    /// Where the requested forms go.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.requested().map(|(_, path, _)| path)
    }
}

/// Runs through all the writes, and names every one that failed: its file may hold an older result.
pub fn all_of(writes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = writes.into_iter().filter_map(Result::err);
    (errors.reduce(|first, next| anyhow!("{first:#}; {next:#}"))).map_or(Ok(()), Err)
}

fn json(document: &Document) -> Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec_pretty(document)?;
    bytes.push(b'\n');
    Ok(bytes)
}

fn html(document: &Document) -> Result<Vec<u8>> {
    let result = Saved::parse(&document.command, &serde_json::to_vec(document)?)?;
    Ok(report::html(&[result])?.into_bytes())
}

/// Whether a path stands for standard output.
pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

/// A device or a pipe is written in place: renaming over it would replace it.
fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// The file that `path` names, through any symbolic links.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path))
}

/// A new file beside `target`, from where it can be renamed into place.
fn draft_of(target: &Path) -> io::Result<NamedTempFile> {
    let permissions =
        fs::metadata(target).map_or(Permissions::from_mode(0o666), |old| old.permissions());
    tempfile::Builder::new()
        .prefix(".farside-")
        .permissions(permissions)
        .tempfile_in(target.parent().unwrap_or(target))
        // The draft's random name would only confuse.
        .map_err(|error| error.kind().into())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Fails if [`write_atomically`] would. It leaves an existing file as it is.
pub fn check_writable(path: &Path) -> Result<()> {
    if is_stdout(path) || is_stream(path) {
        return Ok(());
    }
    let check = || {
        let names_directory = path.is_dir() || path.to_string_lossy().ends_with('/');
        ensure!(!names_directory, "it is a directory");
        let target = resolve(path)?;
        match OpenOptions::new().append(true).open(&target) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => bail!(error),
            _ => ensure!(
                target.parent().is_some_and(Path::is_dir),
                "its directory does not exist"
            ),
        }
        draft_of(&target)?;
        Ok(())
    };
    check().with_context(|| cannot_write(path))
}

/// Creates a directory for results, and makes sure that files can be made in it.
pub fn prepare_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path)
        .and_then(|()| draft_of(&path.join("result")).map(drop))
        .with_context(|| format!("cannot write in {}", path.display()))
}

/// Replaces the file in one step, so that readers see the old contents or the new. `-` is standard
/// output.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        if is_stdout(path) {
            let mut stdout = io::stdout().lock();
            return stdout.write_all(bytes).and_then(|()| stdout.flush());
        }
        if is_stream(path) {
            return fs::write(path, bytes);
        }
        let target = resolve(path)?;
        let mut draft = draft_of(&target)?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(target)?;
        Ok(())
    };
    write().with_context(|| cannot_write(path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::Meta;

    #[test]
    fn checking_changes_nothing_and_writing_follows_links() {
        let dir = tempfile::tempdir().unwrap();
        let (file, link) = (dir.path().join("file"), dir.path().join("link"));
        fs::write(&file, "old").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();

        check_writable(&link).unwrap();
        check_writable(&dir.path().join("new")).unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "old");

        write_atomically(&link, b"new").unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "new");
        assert!(link.is_symlink());
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
    }

    #[test]
    fn unusable_paths_are_refused_with_the_cause() {
        let dir = tempfile::tempdir().unwrap();
        let reason = |json: PathBuf, csv: Option<PathBuf>| {
            let (json, html) = (Some(json), None);
            format!("{:#}", Outputs { json, csv, html }.check().unwrap_err())
        };
        assert!(reason(dir.path().into(), None).ends_with("it is a directory"));
        assert!(reason(dir.path().join("no/x"), None).ends_with("directory does not exist"));
        assert!(reason(dir.path().join("x"), Some(dir.path().join("./x"))).contains("both"));
        assert!(reason("-".into(), Some("-".into())).ends_with("both write to standard output"));
    }

    #[test]
    fn one_failed_output_does_not_lose_the_others() {
        let dir = tempfile::tempdir().unwrap();
        let outputs = Outputs {
            json: Some(dir.path().join("gone/x.json")),
            csv: Some(dir.path().join("x.csv")),
            html: None,
        };
        let document = Document::new("test", Meta::new(Vec::new()));
        assert!(outputs.write(&document).is_err());
        assert!(dir.path().join("x.csv").exists());
    }
}
