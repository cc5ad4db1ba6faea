//! A route is declared once, and gives both the router and the OpenAPI document.

use std::sync::Arc;

use axum::{
    Router,
    handler::Handler,
    http::Method,
    middleware,
    routing::{MethodFilter, MethodRouter, on},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{Services, tokens};
use crate::model::{CommandId, Problem, RunId, job::Role};

const JSON: &str = "application/json";

type Describe = fn(&mut SchemaGenerator) -> Schema;

pub struct Route {
    method: Method,
    path: &'static str,
    summary: &'static str,
    handler: MethodRouter<Arc<Services>>,
    query: Option<Describe>,
    body: Option<(&'static str, Describe)>,
    reply: (&'static str, Describe),
    roles: &'static [Role],
    is_keyed: bool,
    pub is_public: bool,
}

impl Route {
    pub fn new<T: 'static>(
        method: Method,
        path: &'static str,
        handler: impl Handler<T, Arc<Services>>,
        summary: &'static str,
    ) -> Self {
        let handler = on(MethodFilter::try_from(method.clone()).expect("a standard method"), handler);
        let reply = ("text/plain", String::json_schema as Describe);
        Self {
            method,
            path,
            summary,
            handler,
            query: None,
            body: None,
            reply,
            roles: &[Role::Runner],
            is_keyed: false,
            is_public: false,
        }
    }

    pub fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some((JSON, SchemaGenerator::subschema_for::<T>)), ..self }
    }

    /// For a body that is not JSON.
    pub fn body_as(self, media_type: &'static str) -> Self {
        Self { body: Some((media_type, String::json_schema)), ..self }
    }

    pub fn reply<T: JsonSchema>(self) -> Self {
        Self { reply: (JSON, SchemaGenerator::subschema_for::<T>), ..self }
    }

    /// For a reply that is not JSON.
    pub fn reply_as(self, media_type: &'static str) -> Self {
        Self { reply: (media_type, String::json_schema), ..self }
    }

    /// Needs an `Idempotency-Key`.
    pub fn keyed(self) -> Self {
        Self { is_keyed: true, ..self }
    }

    /// Takes the approver token as well as the runner's. It must neither run nor change anything.
    pub fn approver_too(self) -> Self {
        Self { roles: &[Role::Runner, Role::Approver], ..self }
    }

    pub fn approver_only(self) -> Self {
        Self { roles: &[Role::Approver], ..self }
    }

    fn guarded(self) -> MethodRouter<Arc<Services>> {
        let guard = middleware::from_fn_with_state(self.roles, tokens::authorize);
        if self.is_public { self.handler } else { self.handler.route_layer(guard) }
    }

    /// The path as OpenAPI writes it, with no mark on a parameter that takes the rest.
    fn template(&self) -> String {
        self.path.replace("{*", "{")
    }

    /// Needs no token.
    pub fn public(self) -> Self {
        Self { is_public: true, ..self }
    }

    fn operation(&self, schemas: &mut SchemaGenerator) -> Value {
        let problem = (JSON, SchemaGenerator::subschema_for::<Problem> as Describe);
        let mut content =
            |(media_type, describe): (&str, Describe)| json!({media_type: {"schema": describe(schemas)}});
        let mut operation = json!({
            "summary": self.summary,
            "responses": {
                "200": {"description": "Done", "content": content(self.reply)},
                "4XX": {"description": "Refused", "content": content(problem)},
                "503": {"description": "The engine, the database or the sandbox is away", "content": content(problem)},
            },
        });
        if let Some(body) = self.body {
            operation["requestBody"] = json!({"required": true, "content": content(body)});
        }
        if self.is_public {
            operation["security"] = json!([]);
        }
        operation["parameters"] = self.parameters(schemas).into();
        operation
    }

    fn parameters(&self, schemas: &mut SchemaGenerator) -> Vec<Value> {
        let mut parameters = Vec::new();
        for name in
            self.template().split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
        {
            let schema = match name {
                "run" => RunId::json_schema(schemas),
                "command_id" => CommandId::json_schema(schemas),
                _ => String::json_schema(schemas),
            };
            parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
        }
        if self.is_keyed {
            let schema = json!({"type": "string", "minLength": 1, "maxLength": 255});
            parameters
                .push(json!({"name": "Idempotency-Key", "in": "header", "required": true, "schema": schema}));
        }
        let query = self.query.map(|describe| describe(schemas).to_value()).unwrap_or_default();
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            let required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            parameters.push(json!({"name": name, "in": "query", "required": required, "schema": schema}));
        }
        parameters
    }
}

pub fn router(routes: Vec<Route>) -> Router<Arc<Services>> {
    routes.into_iter().fold(Router::new(), |router, route| router.route(route.path, route.guarded()))
}

pub fn document(routes: &[Route]) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let mut paths = json!({});
    for route in routes {
        paths[route.template()][route.method.as_str().to_lowercase()] = route.operation(&mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "leasebox", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas.take_definitions(true),
        },
    })
}
