//! All that the outbox's commands print goes through here, so that nothing stored can steer the terminal.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::Failure;

/// The columns that tables and sentences fit in.
pub const WIDTH: usize = 100;

/// Standard output, which holds results and nothing else.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn lines(self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
        let mut stdout = io::BufWriter::new(io::stdout().lock());
        lines.into_iter().try_for_each(|line| writeln!(stdout, "{}", clean(line.as_ref()).trim_end()))?;
        stdout.flush()
    }

    pub fn records(self, records: impl IntoIterator<Item = Value>) -> io::Result<()> {
        self.lines(records.into_iter().map(|record| record.to_string()))
    }

    /// Says what was done, in a sentence or as records.
    pub fn result(self, sentence: &str, records: impl IntoIterator<Item = Value>) -> io::Result<()> {
        if self.json { self.records(records) } else { self.lines(wrap("", sentence)) }
    }
}

/// Prints a line for the person, on standard error.
pub fn tell(line: impl AsRef<str>) {
    _ = writeln!(io::stderr(), "{}", clean(line.as_ref()).trim_end());
}

pub fn explain(sentences: &str) {
    wrap("", sentences).iter().for_each(tell);
}

/// Escapes what could move the cursor, or hide or reorder text. The escape is JSON's, so JSON stays valid.
pub fn clean(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            _ = write!(cleaned, "\\u{:04x}", u32::from(c));
        } else {
            cleaned.push(c);
        }
    }
    cleaned
}

/// Breaks text into lines that hang from a label.
pub fn wrap(label: &str, text: &str) -> Vec<String> {
    let indent = " ".repeat(label.len());
    let options = textwrap::Options::new(WIDTH).initial_indent(label).subsequent_indent(&indent);
    // A key or an option is copied whole, so no line ends at a hyphen.
    let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&clean(text), options).into_iter().map(Into::into).collect()
}

/// Fails unless the person says yes.
pub fn confirm(question: &str) -> Result<(), Failure> {
    write!(io::stderr(), "{} [y/N] ", clean(question))?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 || !io::stdin().is_terminal() {
        tell("");
    }
    match &*answer.trim().to_ascii_lowercase() {
        "y" | "yes" => Ok(()),
        _ => Err("nothing was changed; answer yes, or pass --yes".into()),
    }
}

/// Says how far long work has got: in place on a terminal, and now and then in a log.
pub struct Progress {
    next_at: Instant,
    is_shown: bool,
}

impl Progress {
    const PAUSE: Duration = Duration::from_secs(1);

    pub fn start() -> Self {
        Self { next_at: Instant::now() + Self::PAUSE, is_shown: false }
    }

    pub fn update(&mut self, text: &str) {
        if Instant::now() < self.next_at {
            return;
        }
        self.is_shown = io::stderr().is_terminal();
        if self.is_shown {
            _ = write!(io::stderr(), "\r\x1b[K{}", clean(text));
        } else {
            tell(text);
        }
        self.next_at = Instant::now() + if self.is_shown { Self::PAUSE / 4 } else { Self::PAUSE * 5 };
    }

    /// Runs work that reports nothing itself, and asks `how_far` about it now and then.
    pub async fn during<T>(
        &mut self,
        work: impl Future<Output = T>,
        mut how_far: impl AsyncFnMut() -> String,
    ) -> T {
        let watch = async {
            loop {
                tokio::time::sleep_until(self.next_at.into()).await;
                let asked = Instant::now();
                self.update(&how_far().await);
                self.next_at += Self::PAUSE.max(asked.elapsed() * 4);
            }
        };
        tokio::select! {
            result = work => result,
            never = watch => never,
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
