"""Which of the user's variables a sandboxed command gets. Everything else is dropped."""

import os
import re
from collections.abc import Mapping

from verilane.host.relocation import Moves


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PLAIN = _names("""
    LANG LANGUAGE TZ TERM USER LOGNAME SHELL CI NO_COLOR SOURCE_DATE_EPOCH
    AR CC CXX FC CFLAGS CPPFLAGS CXXFLAGS LDFLAGS ARCHFLAGS MACOSX_DEPLOYMENT_TARGET
    PYENV_VERSION RBENV_VERSION NODENV_VERSION GOENV_VERSION CONDA_DEFAULT_ENV PYTHONUTF8 PYTHONNOUSERSITE
    UV_PYTHON UV_PYTHON_PREFERENCE RUSTUP_TOOLCHAIN RUSTFLAGS RUSTDOCFLAGS CARGO_BUILD_JOBS CARGO_BUILD_TARGET
    GOFLAGS GOTOOLCHAIN GOEXPERIMENT GOOS GOARCH GO111MODULE CGO_ENABLED CGO_CFLAGS CGO_LDFLAGS
    NIX_CFLAGS_COMPILE NIX_LDFLAGS
""")
_PLAIN_FAMILIES = re.compile(r"LC_[A-Z]+|(ASDF|MISE)_[A-Z]+_VERSION")

SEARCH_PATHS = _names("""
    PYTHONPATH NODE_PATH LD_LIBRARY_PATH DYLD_LIBRARY_PATH DYLD_FALLBACK_LIBRARY_PATH LIBRARY_PATH CPATH
    C_INCLUDE_PATH CPLUS_INCLUDE_PATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH GEM_PATH PERL5LIB CLASSPATH
    LOCALE_ARCHIVE LOCPATH TZDIR
""")
"""Lists of places that tools read. They stay readable."""

PROXIES = _names("HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy")
XDG = _names("XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_CACHE_HOME")

_NETWORK = _names("""
    SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS
    NODE_USE_ENV_PROXY NODE_USE_SYSTEM_CA
    PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_NO_INDEX PIP_TRUSTED_HOST PIP_CERT PIP_PROXY
    PIP_CONSTRAINT PIP_TIMEOUT PIP_DEFAULT_TIMEOUT PIP_RETRIES
    UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_INDEX_STRATEGY UV_FIND_LINKS UV_NATIVE_TLS
    UV_SYSTEM_CERTS UV_INSECURE_HOST UV_HTTP_TIMEOUT UV_EXCLUDE_NEWER UV_PYTHON_INSTALL_MIRROR
    NPM_CONFIG_REGISTRY NPM_CONFIG_CAFILE NPM_CONFIG_PROXY NPM_CONFIG_HTTPS_PROXY NPM_CONFIG_STRICT_SSL
    PNPM_CONFIG_REGISTRY COREPACK_NPM_REGISTRY YARN_REGISTRY YARN_NPM_REGISTRY_SERVER
    CARGO_HTTP_CAINFO CARGO_HTTP_PROXY RUSTUP_DIST_SERVER GOPROXY GOSUMDB GONOSUMDB GONOPROXY GOPRIVATE
""")

AGENT_MARK = "VERILANE_AGENT"
"""Set for an agent's CLI and MCP servers, so that `verilane mcp` starts no agent from inside one."""

NO_SYNC = {
    "UV_NO_SYNC": "1",
    "pnpm_config_verify_deps_before_run": "false",
    "COREPACK_ENABLE_AUTO_PIN": "0",
}
"""Without these, `uv run` and `pnpm run` try to install before they start anything."""

_USERINFO = re.compile(r"(?<=://)[^/\s]*@|^[^/\s:@]+:[^/\s]*@")


def without_credentials(value: str) -> str:
    return _USERINFO.sub("", value)


def plain_variables(environ: Mapping[str, str], moves: Moves) -> dict[str, str]:
    """Locale and toolchain settings, with search paths that led into the source leading into the copy."""
    kept = {name: environ[name] for name in environ if name in _PLAIN or _PLAIN_FAMILIES.fullmatch(name)}
    for name in SEARCH_PATHS & environ.keys():
        kept[name] = os.pathsep.join(map(moves.path, environ[name].split(os.pathsep)))
    return kept


def network_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Proxy, certificate and package-index settings, less any user name and password in their URLs."""
    return {
        name: without_credentials(value)
        for name, value in environ.items()
        if name in PROXIES or name.upper() in _NETWORK
    }
