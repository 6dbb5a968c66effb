//! A real Prometheus on loopback, which scrapes one agent and has the shipped alert rules.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};

use ringtune_tests::service::{Agent, wait_for, wait_until};
use serde_json::Value;

use super::shipped;

/// Dropping it ends the server.
pub struct Prometheus {
    child: Child,
    address: String,
}

impl Prometheus {
    pub fn scraping(agent: &Agent) -> Self {
        let settings = format!(
            "global: {{ scrape_interval: 250ms, evaluation_interval: 250ms }}\n\
             rule_files: [{:?}]\n\
             scrape_configs: [{{ job_name: ringtune, static_configs: [{{ targets: [{:?}] }}] }}]",
            shipped("alerts.yml"),
            agent.metrics_address()
        );
        fs::write(agent.path("prometheus.yml"), settings).unwrap();
        let log = agent.path("prometheus.log");
        let child = Command::new("prometheus")
            .current_dir(agent.folder())
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"])
            .arg("--web.listen-address=127.0.0.1:0")
            .stderr(File::create(&log).unwrap())
            .spawn()
            .expect("not run: prometheus is missing");
        let mut server = Self {
            child,
            address: String::new(),
        };
        server.address = wait_for("Prometheus listens", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(server.child.try_wait().unwrap().is_none(), "{log}");
            let (_, rest) = log.split_once("msg=\"Listening on\" address=")?;
            Some(rest.split_once('\n')?.0.into())
        });
        wait_until("it is ready", || server.get("/-/ready").contains("Ready"));
        server
    }

    fn get(&self, path: &str) -> String {
        let (mut stream, mut response) =
            (TcpStream::connect(&self.address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response.split_once("\r\n\r\n").unwrap().1.into()
    }

    /// The data that a call of its API gives, or else its error.
    pub fn ask(&self, call: &str) -> Result<Value, String> {
        let mut answer: Value =
            serde_json::from_str(&self.get(&format!("/api/v1/{call}"))).unwrap();
        match answer["error"].as_str() {
            Some(error) => Err(error.into()),
            None => Ok(answer["data"].take()),
        }
    }

    /// The series that a query gives now.
    pub fn query(&self, query: &str) -> Result<Vec<Value>, String> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let data = self.ask(&format!("query?query={encoded}"))?;
        Ok(data["result"].as_array().unwrap().clone())
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
