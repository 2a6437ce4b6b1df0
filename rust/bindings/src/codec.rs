//! The interface of `python/respgate/codec/interface.py`.

use std::borrow::Cow;
use std::ops::ControlFlow;

use bytes::Bytes;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict, PyMemoryView, PySlice};
use pyo3::{import_exception, intern};
use respgate_codec as codec;

use crate::reply::Reply;
use crate::{STEP, detach_if_large, to_bytes};

const VALUE_COST: usize = 16;

import_exception!(respgate.codec.refusal, Refusal);

fn raised<T>(result: Result<T, Box<codec::Refusal>>) -> PyResult<T> {
    result.map_err(|refusal| Refusal::new_err((refusal.code, refusal.param, refusal.problem)))
}

/// A route's dialect, ready for `Request.convert`.
#[pyclass(frozen)]
pub struct Target(codec::Target);

/// Copies a `Dialect` into the engine.
#[pyfunction]
pub fn make_target(dialect: &Bound<PyAny>) -> PyResult<Target> {
    let json = dialect.py().import("msgspec.json")?.call_method1("encode", (dialect,))?;
    let target = codec::Target::new(json.extract()?);
    target.map(Target).map_err(|error| PyValueError::new_err(error.to_string()))
}

fn repaired(repair: &Py<PyAny>, schema: &[u8], strict: bool) -> (Vec<u8>, bool) {
    Python::attach(|py| {
        let result = repair.call1(py, (to_bytes(py, schema)?, strict))?;
        result.extract::<(PyBackedBytes, bool)>(py).map(|(text, strict)| (text.to_vec(), strict))
    })
    .expect("a schema repair takes any JSON")
}

/// The keys for one owner's `encrypted_content`.
#[pyclass(frozen)]
pub struct Sealer(codec::Sealer);

#[pymethods]
impl Sealer {
    fn seal_reasoning(&self, state: &[u8]) -> String {
        self.0.seal_reasoning(state)
    }

    fn open_reasoning(&self, sealed: &str) -> Option<Vec<u8>> {
        self.0.open_reasoning(sealed)
    }
}

/// Seals with the first key and opens with any.
#[pyfunction]
pub fn make_sealer(keys: Vec<Vec<u8>>) -> Sealer {
    Sealer(codec::Sealer::new(&keys))
}

/// A validated request body.
#[pyclass(frozen)]
pub struct Request(codec::Request);

/// The work of a text with this many values, in bytes of plain text.
fn cost(size: usize, values: usize) -> usize {
    size + VALUE_COST * values.min(size)
}

/// The JSON values in a text.
#[pyfunction]
pub fn count_values(py: Python, text: &[u8], most: usize) -> usize {
    detach_if_large(py, text.len(), || codec::count_values(text, most))
}

/// Validates a request's top level, or raises `Refusal`.
#[pyfunction]
#[pyo3(signature = (body, most_values=codec::MAX_VALUES))]
pub fn parse(py: Python, body: PyBackedBytes, most_values: usize) -> PyResult<Request> {
    let cost = cost(body.len(), most_values);
    let parse = || codec::Request::parse(Bytes::from_owner(body), most_values);
    raised(detach_if_large(py, cost, parse)).map(Request)
}

/// A JSON object's members as views of its text, its size without optional escapes, and its values.
#[pyfunction]
pub fn split_object(
    body: Bound<'_, PyBytes>,
    most_values: usize,
) -> PyResult<(Bound<'_, PyDict>, usize, usize)> {
    let (py, text) = (body.py(), PyBackedBytes::from(body.clone()));
    let parsed = detach_if_large(py, cost(text.len(), most_values), || {
        let top = codec::TopLevel::parse(Bytes::from_owner(text), most_values)?;
        Ok((top.unescaped_size(), top))
    });
    let (unescaped_size, top) = raised(parsed)?;
    let body = top.repaired().map_or(Ok(body), |repaired| to_bytes(py, repaired))?;
    let (view, members) = (PyMemoryView::from(&body)?, PyDict::new(py));
    for (name, span) in top.members() {
        let slice = PySlice::new(py, span.start as isize, span.end as isize, 1);
        members.set_item(name, view.get_item(slice)?)?;
    }
    Ok((members, unescaped_size, top.values()))
}

/// Where a large array or object can be divided. It is copied, as reading a view takes the GIL.
#[pyfunction]
pub fn cut_points(view: Bound<PyMemoryView>, step: usize) -> PyResult<Vec<(usize, usize)>> {
    let (py, size) = (view.py(), view.len()?);
    let mut text = vec![0; size];
    for (number, piece) in text.chunks_mut(STEP).enumerate() {
        let start = (number * STEP) as isize;
        let slice = PySlice::new(py, start, start + piece.len() as isize, 1);
        PyBuffer::<u8>::get(&view.get_item(slice)?)?.copy_to_slice(py, piece)?;
        crate::let_others_run(py);
    }
    Ok(py.detach(move || codec::cut_points(&text, step)))
}

/// Turns the reads of one stream into events.
#[pyclass]
pub struct Splitter(codec::Splitter);

#[pyfunction]
pub fn make_splitter() -> Splitter {
    Splitter(codec::Splitter::default())
}

#[pymethods]
impl Splitter {
    #[getter]
    fn held(&self) -> usize {
        self.0.held()
    }

    fn feed<'py>(&mut self, py: Python<'py>, chunk: &[u8]) -> Vec<(Bound<'py, PyBytes>, bool)> {
        let mut events = Vec::new();
        let _ = self.0.feed(chunk, |data, is_error| {
            events.push((PyBytes::new(py, data), is_error));
            ControlFlow::Continue(())
        });
        events
    }
}

#[pymethods]
impl Request {
    #[getter]
    fn model(&self) -> Option<Cow<'_, str>> {
        self.0.string("model")
    }

    #[getter]
    fn event_type(&self) -> Cow<'_, str> {
        self.0.string("type").unwrap_or_default()
    }

    #[getter]
    fn stream(&self) -> bool {
        self.0.flag("stream") == Some(true)
    }

    #[getter]
    fn store(&self) -> bool {
        self.0.flag("store") != Some(false)
    }

    #[getter]
    fn background(&self) -> bool {
        self.0.flag("background") == Some(true)
    }

    #[getter]
    fn generate(&self) -> bool {
        self.0.flag("generate") != Some(false)
    }

    #[getter]
    fn previous_response_id(&self) -> Option<Cow<'_, str>> {
        self.0.string("previous_response_id")
    }

    #[getter]
    fn conversation(&self) -> Option<Cow<'_, str>> {
        self.0.conversation()
    }

    #[getter]
    fn metadata(&self) -> Option<Cow<'_, [u8]>> {
        self.0.metadata()
    }

    #[getter]
    fn compacts(&self) -> bool {
        self.0.compacts
    }

    #[getter]
    fn truncates(&self) -> bool {
        self.0.string("truncation").is_some_and(|mode| mode == "auto")
    }

    #[getter]
    fn max_output_tokens(&self) -> Option<u64> {
        self.0.max_output_tokens()
    }

    #[getter]
    fn has_files(&self) -> bool {
        self.0.has_files
    }

    #[getter]
    fn has_checkpoint(&self) -> bool {
        self.0.has_checkpoint
    }

    #[getter]
    fn hosted(&self) -> &[String] {
        &self.0.hosted
    }

    #[getter]
    fn compact_threshold(&self) -> Option<u64> {
        self.0.compact_threshold
    }

    #[getter]
    fn service_tier(&self) -> Option<Cow<'_, str>> {
        self.0.string("service_tier")
    }

    #[getter]
    fn cache_ttl(&self) -> &str {
        self.0.cache_ttl
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    #[getter]
    fn values(&self) -> usize {
        self.0.values()
    }

    #[getter]
    fn estimate(&self) -> usize {
        self.0.estimate
    }

    #[getter]
    fn has_references(&self) -> bool {
        self.0.references().len() > 0
    }

    #[getter]
    fn references<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyBytes>>> {
        self.0.references().map(|reference| to_bytes(py, reference)).collect()
    }

    fn affinity(&self) -> String {
        self.0.affinity()
    }

    #[pyo3(signature = (replacements=None))]
    fn items<'py>(
        &self,
        py: Python<'py>,
        replacements: Option<Vec<PyBackedBytes>>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let replacements: Vec<&[u8]> = replacements.iter().flatten().map(AsRef::as_ref).collect();
        let size = self.0.size() + replacements.iter().map(|text| text.len()).sum::<usize>();
        to_bytes(py, detach_if_large(py, size, || self.0.items(&replacements)))
    }

    fn without_input<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        to_bytes(py, detach_if_large(py, self.0.size(), || self.0.without_input()))
    }

    #[pyo3(signature = (items, most_values=codec::MAX_VALUES, members=b"".as_slice()))]
    fn with_items(
        &self,
        py: Python,
        items: &[u8],
        most_values: usize,
        members: &[u8],
    ) -> PyResult<Self> {
        let cost = cost(self.0.size() + items.len() + members.len(), most_values);
        raised(detach_if_large(py, cost, || self.0.with_items(items, most_values, members)))
            .map(Self)
    }

    fn convert<'py>(
        &self,
        target: &Target,
        sealer: &Sealer,
        trace_id: &str,
        now: u64,
        plan: &Bound<'py, PyAny>,
    ) -> PyResult<(Bound<'py, PyBytes>, Reply)> {
        let py = plan.py();
        let leading_item = plan.getattr(intern!(py, "leading_item"))?;
        let repair: Option<Py<PyAny>> = plan.getattr(intern!(py, "repair"))?.extract()?;
        let repair =
            repair.map(|call| move |schema: &[u8], strict| repaired(&call, schema, strict));
        let plan = codec::Plan {
            repair: repair.as_ref().map(|repair| repair as codec::SchemaRepair),
            stream: plan.getattr(intern!(py, "stream"))?.extract()?,
            store: plan.getattr(intern!(py, "store"))?.extract()?,
            checkpoint: plan.getattr(intern!(py, "checkpoint"))?.extract()?,
            output_room: plan.getattr(intern!(py, "output_room"))?.extract()?,
            groups_deltas: plan.getattr(intern!(py, "groups_deltas"))?.extract()?,
            leading_item: leading_item.extract()?,
        };
        let converted = detach_if_large(py, cost(self.0.size(), self.0.values()), || {
            self.0.convert(&target.0, &sealer.0, trace_id, now, &plan)
        });
        let (body, reply) = raised(converted)?;
        Ok((to_bytes(py, body)?, Reply(reply)))
    }
}
