"""The shape of `capability_matrix.yaml`: everything Verilane knows about each runtime."""

from typing import Literal

from pydantic import Field

from verilane.contracts.base import FreeMap, Strict

NAME_PATTERN = r"^[a-z0-9][a-z0-9._-]*$"

Support = Literal["yes", "no", "unknown"]
Payer = Literal["subscription", "api_key"]
Capability = Literal[
    "model_choice", "follow_up", "streaming", "usage", "cost", "approvals", "cancel", "mcp", "own_sandbox"
]


class Capabilities(Strict):
    """What a runtime can do when driven through its protocol."""

    model_choice: Support = "unknown"
    follow_up: Support = "unknown"
    streaming: Support = "unknown"
    usage: Support = "unknown"
    cost: Support = "unknown"
    approvals: Support = "unknown"
    cancel: Support = "unknown"
    mcp: Support = "unknown"
    own_sandbox: Support = "unknown"


class Setting(Strict):
    """A file or folder that decides what the CLI executes or obeys, in later sessions too."""

    path: str
    """Relative to its state folder. May be a glob."""
    only: list[str] = []
    """For JSON and TOML: the dotted keys that count. `*` stands for any one key."""
    ignore: list[str] = []
    """What the CLI itself writes: dotted keys in a JSON or TOML file, name globs in a folder."""
    protect: bool = True
    """False when the CLI cannot work unless it may write here. It is still fingerprinted."""


class StateFolder(Strict):
    folder: str = Field(pattern=r"^(~|/|\$\{\w+:-[~/][^}]*\})")
    """Starts with `~`, `/` or `${VARIABLE:-default}`. The variable is passed to the CLI."""
    writable: bool = True
    """False shows the CLI only the folder's `settings`, read-only."""
    settings: list[Setting] = []


class Login(Strict):
    advice: str = "Log in with the CLI's own command."
    args: list[str] | None = None
    """Arguments that start the CLI's own login. Empty when that is a screen of the CLI itself."""
    files: list[str] = []
    """Where a login is stored, relative to a state folder. Never opened: a change renews the report."""
    status_args: list[str] = []
    """Arguments that report the stored login without a model request."""
    status_says: dict[Payer, str] = {}
    """Text in that report that tells who pays."""
    status_denies: list[str] = []
    """Text in that report that means no login is stored."""
    unused_with: list[str] = []
    """Keys in the CLI's settings that choose another provider, so that the report says nothing."""
    waits_with: list[str] = []
    """Text that the CLI prints, as it starts, when it stops to wait for a login."""
    payer_args: list[str] = []
    """In place of `status_args`, for a CLI with a login for each provider. `{model}` is the turn's."""
    settings_say: dict[str, dict[str, Payer]] = {}
    """Dotted keys in the CLI's settings whose value decides who pays, whatever key is passed."""


class Events(Strict):
    named_by: list[str] = ["type"]
    """Dotted fields whose values, joined by `/`, name an event. The first is its top-level type."""
    unnamed: str | None = None
    """The name of a message that lacks the first field, such as a JSON-RPC response."""
    declared: dict[str, FreeMap] = {}
    """A JSON Schema for each name. A name also covers the longer names that start with it."""
    informational: list[str] = []
    """Globs of names that carry nothing Verilane acts on."""


class Scripted(Strict):
    """How to point the CLI at the scripted model. `{url}` stands for the endpoint's address."""

    env: dict[str, str] = {}
    files: dict[str, str] = {}
    """Contents by path, relative to a throw-away home."""
    model: str | None = None
    """The model to ask for."""
    other_model: str = "chosen-model"
    """Proves model choice: the endpoint is then asked for what follows the last `/`."""
    listens: bool = False
    """Verilane connects to a server of the CLI's, so a probe's sandbox must share the loopback."""


class AcpOptions(Strict):
    """Where an ACP agent needs more than the protocol."""

    model_flag: str | None = None
    """Names the model at launch. With neither this nor the variable, the session is asked to switch."""
    model_variable: str | None = None
    mode: str | None = None
    """The session mode to set: one in which the agent asks for permission."""
    asking_variables: dict[str, str] = {}
    """Set when the caller wants to be asked before each edit and command."""
    session_meta: FreeMap = {}
    """Sent as `_meta` when a session is opened."""
    confined_session_meta: FreeMap = {}
    """Takes its place inside a Verilane sandbox."""


class RetryLog(Strict):
    """Where a CLI logs the failed model requests that its protocol does not show."""

    pattern: str
    """A regular expression for such a line. Its first group is the provider's message."""
    file: str | None = None
    """A glob in the first state folder, with `{id}` for the conversation. Null stands for stderr."""


class TwoWay(Strict):
    """A second protocol, for a CLI whose usual one cannot carry a request for permission."""

    protocol: str
    events: Events


class Runtime(Strict):
    name: str = Field(pattern=NAME_PATTERN)
    title: str
    executable: str
    args: list[str] = []
    """Arguments that come before the adapter's."""
    install: str = ""
    """A command that installs it."""
    protocol: str
    tested_versions: list[str] = []
    version_args: list[str] = ["--version"]
    handshake_seconds: float = 90
    capabilities: Capabilities = Capabilities()
    state: list[StateFolder] = []
    read: list[str] = []
    """Further files and folders that the CLI may read."""
    repository_settings: list[str] = []
    """Paths in a repository that the CLI would execute. They are hidden while it runs."""
    startup_settings: list[str] = []
    """The same, for project files that it reads only as it starts. They are back before the model acts."""
    fallback_models: list[str] = []
    """Globs of hosted models that the CLI falls back to by itself. They are used only when named."""
    passed_variables: list[str] = []
    """The user's variables that reach the CLI unasked. Never a secret."""
    set_variables: dict[str, str] = {}
    """Fixed values. `{tmp}` stands for the sandbox's temp folder."""
    confined_variables: dict[str, str] = {}
    """Set inside a Verilane sandbox, to turn off the CLI's own."""
    billing_variables: dict[str, Payer] = {}
    """Credentials that outrank the stored login, strongest first. They pass only on request."""
    login: Login = Login()
    events: Events = Events()
    retry_log: RetryLog | None = None
    acp: AcpOptions = AcpOptions()
    two_way: TwoWay | None = None
    scripted: Scripted | None = None

    def asking(self) -> "Runtime":
        """This runtime as it is driven when the caller decides its requests for permission."""
        return self.model_copy(update=dict(self.two_way)) if self.two_way else self


class Matrix(Strict):
    version: Literal[1]
    runtimes: list[Runtime]
