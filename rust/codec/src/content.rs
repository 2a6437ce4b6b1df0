//! Content parts, in a form that belongs to no protocol.

use crate::dialect::{Dialect, Protocol, UrlMedia};
use crate::fields::{
    FieldType, FieldTypes, Notes, Result, check_shape, for_each_item, required, unknown,
    unsupported, within_param,
};
use crate::tape::Value;
use crate::text::Text;

/// The only lifetime that OpenAI offers on Chat.
pub const CHAT_CACHE_TTL: &str = "30m";
const PDF: &str = "application/pdf";
const MESSAGES_IMAGES: [&str; 4] = ["image/jpeg", "image/png", "image/gif", "image/webp"];
/// Magic numbers as base64 spells them, so that nothing is decoded: offset, texts, media type.
const SIGNATURES: [(usize, &[&str], &str); 10] = [
    (0, &["iVBORw0KGg"], "image/png"),
    (0, &["/9j/"], "image/jpeg"),
    (0, &["R0lGOD"], "image/gif"),
    (0, &["JVBERi0"], PDF),
    (12, &["RUJQ"], "image/webp"),
    (0, &["Qk0", "Qk1", "Qk2", "Qk3"], "image/bmp"),
    (0, &["SUkqA", "TU0AK"], "image/tiff"),
    (8, &["eXBoZWlj"], "image/heic"),
    (8, &["eXBhdmlm"], "image/avif"),
    (0, &["PHN2Z"], "image/svg+xml"),
];

/// What a content part holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Media {
    Text,
    Image,
    File,
    Audio,
    Video,
}

impl Media {
    /// As the API spells it.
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

/// One content part of a message or a tool result.
pub struct Part<'a> {
    pub kind: Media,
    /// The text, or a URL (often a data URL).
    pub body: Text<'a>,
    /// An image's detail or a file's name.
    pub label: Text<'a>,
    pub cache: Option<Value<'a>>,
}

impl<'a> Part<'a> {
    /// A text part.
    pub fn text(body: Text<'a>) -> Self {
        Self::media(Media::Text, body, Text::default())
    }

    /// A text part, from text that is not yet escaped.
    pub fn plain(text: &str) -> Self {
        Self::text(Text::plain(text))
    }

    fn media(kind: Media, body: Text<'a>, label: Text<'a>) -> Self {
        Self { kind, body, label, cache: None }
    }

    /// Whether it is text, and not an attachment.
    pub fn is_text(&self) -> bool {
        self.kind == Media::Text
    }

    /// Whether it is text with nothing but white space.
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

const PART: FieldTypes = &[
    ("type", FieldType::String),
    ("text", FieldType::String),
    ("refusal", FieldType::String),
    ("encrypted_content", FieldType::String),
    ("image_url", FieldType::String),
    ("detail", FieldType::String),
    ("file_data", FieldType::String),
    ("file_url", FieldType::String),
    ("filename", FieldType::String),
    ("audio_url", FieldType::String),
    ("video_url", FieldType::String),
    (
        "input_audio",
        FieldType::Nested(&[("data", FieldType::String), ("format", FieldType::String)]),
    ),
    ("cache_control", FieldType::Object),
];

/// Reads a string or a list of parts, and refuses media that the route cannot take.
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
    for_each_item(content, key, |wire| {
        read_part(wire, dialect, notes).map(|part| parts.push(part))
    })?;
    Ok(parts)
}

fn read_part<'a>(wire: Value<'a>, dialect: &Dialect, notes: &mut Notes) -> Result<Part<'a>> {
    check_shape(wire, PART)?;
    let mut part = read_body(wire)?;
    if !part.is_text() {
        let name = part.kind.name();
        if dialect.quirks.text_only {
            notes.drop(&format!("input.{name}"));
            part = Part::plain(&dialect.prompts.media_omitted);
        } else {
            repair_media(&mut part, dialect, notes);
            check_media(&part, dialect)?;
            if wire.get("detail").string() == "low" && !dialect.traits.has_image_detail {
                notes.drop("input.detail");
            } else if part.kind == Media::Image && part.label.decode() == "original" {
                fit_original_detail(&mut part, dialect, notes);
            }
        }
    }
    if let Some(breakpoint) = wire.get("prompt_cache_breakpoint").given() {
        if matches!(dialect.protocol, Protocol::Chat) && dialect.quirks.cache_breakpoints {
            part.cache = Some(breakpoint);
            if !matches!(&*breakpoint.get("ttl").string(), "" | CHAT_CACHE_TTL) {
                notes.drop("prompt_cache_breakpoint.ttl");
            }
        } else {
            notes.drop("prompt_cache_breakpoint");
        }
    }
    if let Some(marker) = wire.get("cache_control").given() {
        let ttl = marker.get("ttl").string();
        if !dialect.offers_ttl(if ttl.is_empty() { "default" } else { &ttl }) {
            return unsupported("cache_control", "has a TTL that this model does not offer");
        }
        part.cache = Some(marker);
    }
    Ok(part)
}

fn fit_original_detail(part: &mut Part, dialect: &Dialect, notes: &mut Notes) {
    if dialect.traits.has_image_detail && !dialect.quirks.original_detail {
        notes.drop("input.detail");
        part.label = Text::escaped(b"high");
    }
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
            let field = |key| {
                within_param("input_audio", required(wire.get("input_audio"), key)).map(Value::text)
            };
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

/// Makes an inline image or PDF say what its bytes are, since providers compare the two.
fn repair_media(part: &mut Part, dialect: &Dialect, notes: &mut Notes) {
    if part.kind == Media::File
        && let Some(limit) = dialect.traits.max_filename
    {
        let name = part.label.decode();
        if let Some((end, _)) = name.char_indices().nth(limit) {
            notes.repair("filename_shortened");
            part.label = Text::plain(&name[..end]);
        }
    }
    let is_sniffed = matches!(part.kind, Media::Image | Media::File);
    let Some((declared, mut data)) = part.inline().filter(|_| is_sniffed) else { return };
    let (mut is_wrapped, mut unescaped) = (false, None);
    // Base64 needs no escapes, but some encoders write `\/`, and some wrap lines.
    if memchr::memchr(b'\\', data.bytes()).is_some() {
        let mut decoded = data.decode();
        is_wrapped = decoded.contains('\n');
        if is_wrapped {
            notes.repair("base64_unwrapped");
            decoded.retain(|letter| !matches!(letter, '\r' | '\n'));
        }
        data = Text::plain(&decoded);
        unescaped = Some(decoded);
    }
    let media_type =
        media_type(&declared, unescaped.as_ref().map_or(data.bytes(), String::as_bytes));
    if media_type != declared || is_wrapped {
        part.body = Text::plain(&format!("data:{media_type};base64,")).then(&data);
    }
    let kind = match &*media_type {
        PDF => Media::File,
        other if other.starts_with("image/") => Media::Image,
        _ => part.kind,
    };
    if media_type != declared || kind != part.kind {
        notes.repair("media_relabelled");
    }
    if kind != part.kind {
        (part.kind, part.label) = (kind, Text::default());
    }
}

fn media_type(declared: &str, data: &[u8]) -> String {
    for (offset, signatures, media_type) in SIGNATURES {
        let rest = data.get(offset..).unwrap_or_default();
        if signatures.iter().any(|signature| rest.starts_with(signature.as_bytes())) {
            return media_type.into();
        }
    }
    let lowered = declared.to_lowercase();
    if lowered == "image/jpg" { "image/jpeg".into() } else { lowered }
}

/// Refuses the part where it can name a more exact cause.
fn messages_accepts(part: &Part) -> Result<bool> {
    Ok(match part.inline() {
        None => {
            matches!(part.kind, Media::Image | Media::File)
                && !part.body.bytes().starts_with(b"data:")
        }
        Some((_, data)) if data.is_empty() => {
            return unsupported("", "has a data URL with no data");
        }
        Some((label, _)) if part.kind == Media::Image && !MESSAGES_IMAGES.contains(&&*label) => {
            let problem =
                format!("is '{label:.64}'; this model's API takes JPEG, PNG, GIF and WebP images");
            return unsupported("", problem);
        }
        Some((label, _)) => part.kind == Media::Image || part.kind == Media::File && label == PDF,
    })
}

fn check_media(part: &Part, dialect: &Dialect) -> Result {
    let is_accepted = match dialect.protocol {
        Protocol::Chat => {
            let is_file_url = part.kind == Media::File && part.inline().is_none();
            !is_file_url || dialect.quirks.fetches.contains(&UrlMedia::Pdf)
        }
        Protocol::Messages => messages_accepts(part)?,
        Protocol::Responses => true,
    };
    if is_accepted {
        return Ok(());
    }
    unsupported("", format!("is {} input in a form that this model's API lacks", part.kind.name()))
}
