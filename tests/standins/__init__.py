"""Strict loopback stand-ins for Slack and the model providers."""

from .models.anthropic import Anthropic
from .models.bedrock import Bedrock
from .models.ollama import Ollama
from .models.openai import OpenAI
from .models.replies import call, empty, fail, hang, say
from .slack.service import Slack

__all__ = ["Anthropic", "Bedrock", "Ollama", "OpenAI", "Slack", "call", "empty", "fail", "hang", "say"]
