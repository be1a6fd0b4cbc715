//! The variables with which each agent logs in to its model. A link's work gets these secrets and no others.

/// Keys that are good for nothing but a model, which agents of no one vendor choose among.
const MODEL_KEYS: &[&str] = &[
    "AI_GATEWAY_API_KEY",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_OAUTH_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_OPENAI_API_KEY",
    "BASETEN_API_KEY",
    "CEREBRAS_API_KEY",
    "DEEPSEEK_API_KEY",
    "FIREWORKS_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "GROQ_API_KEY",
    "KIMI_API_KEY",
    "MINIMAX_API_KEY",
    "MISTRAL_API_KEY",
    "MOONSHOT_API_KEY",
    "OPENAI_API_KEY",
    "OPENCODE_API_KEY",
    "OPENROUTER_API_KEY",
    "TOGETHER_API_KEY",
    "XAI_API_KEY",
    "ZAI_API_KEY",
];

const CLAUDE: &[&str] = &[
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_AWS_API_KEY",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_FOUNDRY_AUTH_TOKEN",
    "ANTHROPIC_IDENTITY_TOKEN*",
    "AWS_BEARER_TOKEN_BEDROCK",
    "CLAUDE_CODE_CLIENT_KEY*",
    "CLAUDE_CODE_OAUTH_*",
    "CLAUDE_CODE_SKIP_*",
];

const CODEX: &[&str] =
    &["AZURE_OPENAI_API_KEY", "CODEX_ACCESS_TOKEN", "CODEX_API_KEY", "OPENAI_API_KEY"];

const GEMINI: &[&str] =
    &["GEMINI_API_KEY*", "GEMINI_CLI_CUSTOM_HEADERS", "GEMINI_DEFAULT_AUTH_TYPE", "GOOGLE_API_KEY"];

const AWS: &[&str] = &[
    "AWS_ACCESS_KEY_ID",
    "AWS_CONTAINER_*",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
];

const GOOGLE_CLOUD: &[&str] = &["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_ACCESS_TOKEN"];

/// The driver, the variable that has to be on if there is one, and the patterns of its login. A cloud
/// account's keys open far more than a model, so they count only where the agent is told to use them.
const LOGINS: &[(&str, Option<&str>, &[&str])] = &[
    ("claude", None, CLAUDE),
    ("claude", Some("CLAUDE_CODE_USE_BEDROCK"), AWS),
    ("claude", Some("CLAUDE_CODE_USE_VERTEX"), GOOGLE_CLOUD),
    ("codex", None, CODEX),
    ("gemini", None, GEMINI),
    ("gemini", Some("GOOGLE_GENAI_USE_GCA"), GOOGLE_CLOUD),
    ("gemini", Some("GOOGLE_GENAI_USE_VERTEXAI"), GOOGLE_CLOUD),
    ("opencode", None, MODEL_KEYS),
    ("opencode", None, &["OPENCODE_AUTH_CONTENT"]),
    ("pi", None, MODEL_KEYS),
];

/// The patterns of a driver's login. The shell and an unknown agent have none.
pub(crate) fn of(driver: &str, is_on: impl Fn(&str) -> bool) -> Vec<&'static str> {
    let own =
        LOGINS.iter().filter(|(name, switch, _)| *name == driver && switch.is_none_or(&is_on));
    own.flat_map(|(_, _, patterns)| *patterns).copied().collect()
}
