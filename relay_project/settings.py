"""Django's settings. Operators set the variables in `config` instead of editing these."""

from datetime import timedelta

import django_stubs_ext

from relay_project import config
from routes_app.postgres.connections import parameters_of

django_stubs_ext.monkeypatch()

RELAY_REDIS_URL = config.redis_url()
RELAY_SECRETS = config.SECRETS
RELAY_SECRET_FILE = config.SECRET_FILE
RELAY_PUBLIC_URL = config.PUBLIC_URL
RELAY_CA_FILE = config.CA_FILE
RELAY_PROXY_URL = config.PROXY_URL
RELAY_NO_PROXY = config.NO_PROXY
RELAY_PASS_HEADERS = config.PASS_HEADERS
RELAY_MAX_BODY_BYTES = config.MAX_BODY_BYTES
RELAY_MAX_REPLY_BYTES = config.MAX_REPLY_BYTES
RELAY_MAX_HELD_BYTES = config.MAX_HELD_BYTES
RELAY_MAX_REQUESTS = config.MAX_REQUESTS
RELAY_SWEEP_SECONDS = config.SWEEP_SECONDS
RELAY_KEEP_DELIVERED_DAYS = config.KEEP_DELIVERED_DAYS
RELAY_KEEP_FAILED_DAYS = config.KEEP_FAILED_DAYS

SECRET_KEY = config.session_secret()
# Nothing that Relay sends to one caller is built from another's Host header.
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "relay_project.urls"
USE_I18N = False
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "routes_app",
    "delivery",
    "delivery.ops.dashboard",
    "routes_app.admin_site.RelayAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "axes",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

_database = parameters_of(config.database_url())
DATABASES = {
    "default": {
        "ENGINE": "routes_app.postgres",
        "NAME": _database.pop("dbname", None) or _database.get("user", "postgres"),
        "OPTIONS": {
            **_database,
            # With a minimum, the first query would open a second connection beside it.
            "pool": {"min_size": 0, "max_size": 8, "timeout": 3, "reconnect_timeout": 1},
        },
    }
}

# Static files are served from the installed apps, so there is no collectstatic step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

# The prefix lets `delivery.sending.front_proxies` keep these cookies from going upstream.
SESSION_COOKIE_NAME = "relay_admin_session"
CSRF_COOKIE_NAME = "relay_admin_csrf"
LOGIN_URL = "admin:login"

AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{check}Validator"}
    for check in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
# By address and not by name, or anyone could lock the administrator out.
AXES_LOCKOUT_PARAMETERS = ["ip_address"]
AXES_FAILURE_LIMIT = 10
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_CLIENT_IP_CALLABLE = "routes_app.logins.client_address"
AXES_USERNAME_CALLABLE = "routes_app.logins.known_username"
AXES_SENSITIVE_PARAMETERS = ["username", "csrfmiddlewaretoken"]
AXES_LOCKOUT_TEMPLATE = "admin/locked_out.html"

if config.PUBLIC_URL:
    CSRF_TRUSTED_ORIGINS = [config.PUBLIC_URL]
if config.PUBLIC_URL.startswith("https://"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_REDIRECT_EXEMPT = [r"^api/", r"^metrics$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["routes_app.api.access.KeyAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["routes_app.api.access.HasScope"],
    "DEFAULT_PARSER_CLASSES": ["routes_app.api.parsing.AnyJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "routes_app.api.parsing.AlwaysJSON",
    "EXCEPTION_HANDLER": "routes_app.api.errors.as_problem_response",
    "UNAUTHENTICATED_USER": None,
    "DEFAULT_METADATA_CLASS": "routes_app.api.parsing.NoMetadata",
    "DEFAULT_SCHEMA_CLASS": "routes_app.api.described.ViewSchema",
}

SPECTACULAR_SETTINGS = {
    "OAS_VERSION": "3.1.0",
    "COMPONENT_SPLIT_REQUEST": True,
    "ENUM_GENERATE_CHOICE_DESCRIPTION": False,
    "PREPROCESSING_HOOKS": ["relay_project.openapi.assembly.api_only"],
    "POSTPROCESSING_HOOKS": ["relay_project.openapi.assembly.complete"],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "json": {
            "()": "pythonjsonlogger.json.JsonFormatter",
            "format": "%(levelname)s %(name)s %(message)s",
            "rename_fields": {"levelname": "level", "name": "logger"},
            "timestamp": "time",
        }
    },
    "handlers": {"stdout": {"class": "relay_project.log_stream.Handler", "formatter": "json"}},
    "root": {"handlers": ["stdout"], "level": "WARNING"},
    "loggers": {
        "delivery": {"level": "INFO"},
        "routes_app": {"level": "INFO"},
        "django": {"handlers": [], "level": "WARNING"},
        # Their warnings quote the path of every 4xx, and a path may be a webhook's secret.
        "django.request": {"level": "ERROR"},
        "django.security.csrf": {"level": "ERROR"},
        # It warns several times a second through an outage that Relay reports itself.
        "psycopg.pool": {"level": "ERROR"},
    },
}

# Imported for its effect: whichever process loads these settings wakes workers through this app.
import relay_project.celery  # noqa: E402, F401
