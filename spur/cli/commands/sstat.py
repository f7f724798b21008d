"""sstat."""

from spur.cli.session import Failure, Session


async def main(session: Session) -> int:
    raise Failure("this command is not ready")
