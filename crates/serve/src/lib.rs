//! Pipelines and models over HTTP.
//!
//! A request passes the [`gate`] (token, time limit, metrics), has its body read within the limits, takes a place
//! in the bounded [`queue`], and has each of its pages computed by a worker. Connections are asynchronous and
//! workers are threads, so a slow client holds no worker. Dropping a request's future cancels its work.

mod app;
mod connections;
mod failure;
mod gate;
mod job;
mod metrics;
mod pages;
mod queue;
mod routes;
mod server;
mod services;
mod settings;
mod sources;

pub use server::Server;
pub use services::{Port, Probe, ServedModel, Services, TensorModel};
pub use settings::Settings;
