//! Content parts, in a form that belongs to no protocol.

use crate::dialect::{Dialect, Protocol};
use crate::fields::{
    Kind, Notes, Result, Shape, each, required, shaped, under, unknown, unsupported,
};
use crate::tape::Value;
use crate::text::Text;

#[derive(Clone, Copy, PartialEq)]
pub enum Media {
    Text,
    Image,
    File,
    Audio,
    Video,
}

impl Media {
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Image => "image",
            Self::File => "file",
            Self::Audio => "audio",
            Self::Video => "video",
        }
    }
}

pub struct Part<'a> {
    pub kind: Media,
    /// The text, or a URL (often a data URL).
    pub body: Text<'a>,
    /// An image's detail or a file's name.
    pub label: Text<'a>,
    pub cache: Option<Value<'a>>,
}

impl<'a> Part<'a> {
    pub fn text(body: Text<'a>) -> Self {
        Self::media(Media::Text, body, Text::default())
    }

    pub fn words(text: &str) -> Self {
        Self::text(Text::plain(text))
    }

    fn media(kind: Media, body: Text<'a>, label: Text<'a>) -> Self {
        Self { kind, body, label, cache: None }
    }

    pub fn is_text(&self) -> bool {
        self.kind == Media::Text
    }

    pub fn is_blank(&self) -> bool {
        self.is_text() && self.body.is_blank()
    }

    /// The media type and the base64 text of a data URL.
    pub fn inline(&self) -> Option<(String, Text<'_>)> {
        let url = self.body.bytes().strip_prefix(b"data:")?;
        let end = memchr::memmem::find(url, b";base64,")?;
        let media_type = url[..end].split(|byte| *byte == b';').next()?;
        Some((Text::escaped(media_type).decode(), Text::escaped(&url[end + 8..])))
    }
}

const PART: Shape = &[
    ("type", Kind::String),
    ("text", Kind::String),
    ("refusal", Kind::String),
    ("encrypted_content", Kind::String),
    ("image_url", Kind::String),
    ("detail", Kind::String),
    ("file_data", Kind::String),
    ("file_url", Kind::String),
    ("filename", Kind::String),
    ("audio_url", Kind::String),
    ("video_url", Kind::String),
    ("input_audio", Kind::Shaped(&[("data", Kind::String), ("format", Kind::String)])),
    ("cache_control", Kind::Object),
];

pub fn read_content<'a>(
    item: Value<'a>,
    key: &str,
    dialect: &Dialect,
    notes: &mut Notes,
) -> Result<Vec<Part<'a>>> {
    let content = required(item, key)?;
    if content.is_string() {
        return Ok(vec![Part::text(content.text())]);
    }
    let mut parts = Vec::with_capacity(1);
    each(content, key, |wire| read_part(wire, dialect, notes).map(|part| parts.push(part)))?;
    Ok(parts)
}

fn read_part<'a>(wire: Value<'a>, dialect: &Dialect, notes: &mut Notes) -> Result<Part<'a>> {
    shaped(wire, PART)?;
    let mut part = read_body(wire)?;
    if !part.is_text() {
        let name = part.kind.name();
        if dialect.quirks.text_only {
            notes.drop(&format!("input.{name}"));
            part = Part::words(&dialect.words.media_omitted);
        } else if !carries(dialect, &part) {
            return unsupported(
                "",
                format!("is {name} input in a form that this model's API lacks"),
            );
        }
    }
    if wire.get("prompt_cache_breakpoint").is_given() {
        notes.drop("prompt_cache_breakpoint");
    }
    part.cache = wire.get("cache_control").given();
    if let Some(ttl) = part.cache.map(|cache| cache.get("ttl").string())
        && !dialect.offers_ttl(if ttl.is_empty() { "default" } else { &ttl })
    {
        return unsupported("cache_control", "has a TTL that this model does not offer");
    }
    Ok(part)
}

fn read_body(wire: Value<'_>) -> Result<Part<'_>> {
    let field = |key| required(wire, key).map(Value::text);
    let no_label = Text::default();
    Ok(match &*required(wire, "type")?.string() {
        "input_text" | "output_text" | "text" => Part::text(field("text")?),
        "refusal" => Part::text(field("refusal")?),
        // A sub-agent's task: plain text, whatever its name says.
        "encrypted_content" => Part::text(field("encrypted_content")?),
        "input_image" => Part::media(Media::Image, field("image_url")?, wire.get("detail").text()),
        "input_file" => {
            let source =
                field("file_data").or_else(|missing| field("file_url").or(Err(missing)))?;
            Part::media(Media::File, source, wire.get("filename").text())
        }
        "input_audio" if wire.get("input_audio").is_given() => {
            let field =
                |key| under("input_audio", required(wire.get("input_audio"), key)).map(Value::text);
            let (data, encoding) = (field("data")?, field("format")?);
            let url =
                Text::escaped(b"data:audio/").then(&encoding).then(&Text::escaped(b";base64,"));
            Part::media(Media::Audio, url.then(&data), no_label)
        }
        "input_audio" => Part::media(Media::Audio, field("audio_url")?, no_label),
        "input_video" => Part::media(Media::Video, field("video_url")?, no_label),
        other => return unknown("type", other),
    })
}

fn carries(dialect: &Dialect, part: &Part) -> bool {
    let inline = part.inline();
    if dialect.protocol == Protocol::Chat {
        return part.kind != Media::File
            || inline.is_some()
            || dialect.quirks.fetches.iter().any(|kind| kind == "pdf");
    }
    match inline {
        None => {
            matches!(part.kind, Media::Image | Media::File)
                && !part.body.bytes().starts_with(b"data:")
        }
        Some((media_type, _)) => {
            part.kind == Media::Image || part.kind == Media::File && media_type == "application/pdf"
        }
    }
}
