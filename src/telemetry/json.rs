//! Logs as one flat JSON object a line.

use std::{fmt::Debug, io::Write};

use serde::Serializer;
use serde_json::Value;
use tracing::{
    Event, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id},
};
use tracing_subscriber::{Layer, layer::Context, registry::LookupSpan};

use super::RUN_ID;
use crate::model::Timestamp;

pub struct Lines;

/// Kept with a span, for the events within it.
struct RunId(Value);

#[derive(Default)]
struct Fields(Vec<(&'static str, Value)>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let (Some(run_id), Some(span)) = (fields.run_id(), context.span(id)) {
            span.extensions_mut().insert(RunId(run_id.clone()));
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields(vec![
            ("timestamp", format!("{:.6}", Timestamp::now()).into()),
            ("level", event.metadata().level().as_str().into()),
        ]);
        event.record(&mut fields);
        if fields.run_id().is_none() {
            let mut spans = context.event_scope(event).into_iter().flatten();
            fields
                .0
                .extend(spans.find_map(|span| Some((RUN_ID, span.extensions().get::<RunId>()?.0.clone()))));
        }
        let mut line = Vec::new();
        serde_json::Serializer::new(&mut line).collect_map(fields.0).expect("fields are plain data");
        line.push(b'\n');
        let _ = std::io::stderr().write_all(&line);
    }
}

impl Fields {
    fn run_id(&self) -> Option<&Value> {
        self.0.iter().find(|(name, _)| *name == RUN_ID).map(|(_, value)| value)
    }

    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.push((field.name(), value.into()));
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.add(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value);
    }
}
