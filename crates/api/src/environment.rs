//! What a machine is and what it offers a caller.

use std::path::PathBuf;

use envlink_lifecycle::{Isolation, SentFiles, TaskSpec};
use envlink_policy::{
    AllowedCommand, EnvironmentId, Error, InteractionMode, Label, Limit, ProjectName, ProviderId,
    RuntimeMode, Sandbox, ThreadId,
};

messages! {
    GetEnvironment = v1::GetEnvironmentRequest { environment: Option<String> }
    GetCapabilities = v1::GetCapabilitiesRequest { environment: Option<String>, models_of: Option<String> }
    ListProjects = v1::ListProjectsRequest { environment: Option<String> }
    #[derive(Default)]
    PreviewStart = v1::PreviewStartRequest {
        environment: Option<String>,
        brief: TaskSpec,
        key: Option<String>,
        files: Vec<PathBuf>,
        without_tree: bool,
        any: Option<crate::Selector>,
    }

    AddProject = v1::AddProjectRequest {
        path: PathBuf,
        name: Option<ProjectName>,
        default_mode: Option<RuntimeMode>,
        setup: Option<String>,
        shared: Vec<PathBuf>,
        linked: Vec<PathBuf>,
        allow_commands: Option<Vec<AllowedCommand>>,
    }
    RemoveProject = v1::RemoveProjectRequest { name: String }
    TrustProject = v1::TrustProjectRequest { name: String }
}

answers! {
    Environment = v1::Environment {
        environment_id: EnvironmentId,
        label: Label,
        version: String,
        platform: String,
    }

    Capabilities = v1::Capabilities {
        runtime_mode: Option<RuntimeMode>,
        interaction_mode: InteractionMode,
        limited_by: Vec<Limit>,
        parent_thread_id: Option<ThreadId>,
        providers: Vec<Provider>,
        sandbox: Option<Sandbox>,
    }

    Provider = v1::Provider {
        provider_instance_id: ProviderId,
        driver: String,
        runtime_modes: Vec<RuntimeMode>,
        plan: bool,
        steer: bool,
        models: Vec<String>,
        efforts: Vec<String>,
        available: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<Error>,
    }

    Projects = v1::Projects { projects: Vec<Project> }

    Project = v1::Project {
        project_id: ProjectName,
        name: ProjectName,
        default_runtime_mode: Option<RuntimeMode>,
        #[serde(skip_serializing_if = "Option::is_none")]
        path: Option<PathBuf>,
        #[serde(skip_serializing_if = "Option::is_none")]
        setup: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        shared: Vec<PathBuf>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        linked: Vec<PathBuf>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        allow_commands: Vec<AllowedCommand>,
    }

    Trusted = v1::Trusted {
        #[serde(flatten)]
        project: Project,
        files: Vec<String>,
    }

    Preview = v1::Preview {
        project_id: Option<ProjectName>,
        provider_instance_id: ProviderId,
        model: Option<String>,
        runtime_mode: RuntimeMode,
        interaction_mode: InteractionMode,
        limited_by: Vec<Limit>,
        isolation: Isolation,
        sandboxed: bool,
        sent: Option<SentFiles>,
        note: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        machine: Option<Label>,
    }
}
