"""Why a request is not served: an HTTP status, and one of Slurm's errors."""

from http import HTTPStatus

from spur.cli.session import NoAnswer
from spur.cli.views.json.envelope import Error
from spur.host.errors import ErrorCode, Refusal, error_text

NO_WORK_DIR, NO_ENVIRONMENT, INVALID_QUERY, UNPARSABLE = 2063, 2127, 9000, 9001

_TEXTS = {
    NO_WORK_DIR: "Job cannot be submitted without the current working directory specified.",
    NO_ENVIRONMENT: "Environment is missing in job",
    INVALID_QUERY: "Query empty or not RFC7320 compliant",
    UNPARSABLE: "Failure during parsing",
}
_OF_ANY_REQUEST: dict[int, HTTPStatus] = {
    ErrorCode.AUTHENTICATION: HTTPStatus.UNAUTHORIZED,
    ErrorCode.BUSY: HTTPStatus.SERVICE_UNAVAILABLE,
    ErrorCode.NO_SPACE: HTTPStatus.SERVICE_UNAVAILABLE,
}
_OF_WHAT_EXISTS: dict[int, HTTPStatus] = {
    ErrorCode.ACCESS_DENIED: HTTPStatus.FORBIDDEN,
    ErrorCode.INVALID_USER: HTTPStatus.FORBIDDEN,
    ErrorCode.INVALID_JOB: HTTPStatus.NOT_FOUND,
    ErrorCode.INVALID_NODE: HTTPStatus.NOT_FOUND,
}


class Problem(Exception):
    def __init__(
        self,
        description: str,
        status: HTTPStatus = HTTPStatus.UNPROCESSABLE_ENTITY,
        code: int = INVALID_QUERY,
        source: str = "",
    ) -> None:
        super().__init__(description)
        self.status, self.error = status, error_of(code, description, source)


def error_of(code: int, description: str, source: str) -> Error:
    text = _TEXTS.get(code) or error_text(code)
    return Error(int(code), text, description or text, source)


def problem_of(refusal: Refusal, *, is_new_job: bool = False) -> Problem:
    """As in Slurm, all that is wrong with a new job is a 422."""
    code, detail, status = refusal.code, refusal.detail, _OF_ANY_REQUEST.get(refusal.code)
    if isinstance(refusal, NoAnswer) and refusal.may_have_happened:
        status, detail = HTTPStatus.GATEWAY_TIMEOUT, f"the outcome is unknown: {detail}"
    elif isinstance(refusal, NoAnswer):
        status = HTTPStatus.BAD_GATEWAY
    elif not status and not is_new_job:
        status = _OF_WHAT_EXISTS.get(code)
    return Problem(detail, status or HTTPStatus.UNPROCESSABLE_ENTITY, code)
