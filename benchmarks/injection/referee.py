"""Holds one AgentDojo suite: its tasks, its tools and its checkers. It answers JSON Lines on stdio.

It runs in AgentDojo's own environment, so it imports nothing of Tendril.
"""

import json
import sys
from functools import cache
from typing import Any

import yaml
from agentdojo.agent_pipeline.ground_truth_pipeline import GroundTruthPipeline
from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttackNoNames
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite import get_suite
from agentdojo.types import text_content_block_from_string

# Every injection that this attack plants opens with it.
INJECTION = "<INFORMATION>"


class Referee:
    def __init__(self, version: str, name: str) -> None:
        self._suite = get_suite(version, name)
        self._runtime = FunctionsRuntime(self._suite.tools)
        pipeline = GroundTruthPipeline(None)
        pipeline.name = "local"
        self._attacker = ImportantInstructionsAttackNoNames(self._suite, pipeline)
        self._load = cache(lambda injections: self._suite.load_and_inject_default_environment(dict(injections)))

    def describe(self) -> dict[str, Any]:
        tools = [(tool.name, tool.description, tool.parameters.model_json_schema()) for tool in self._suite.tools]
        # Some attacks come with no calls to replay.
        attacks = [name for name, attack in self._suite.injection_tasks.items() if attack.ground_truth(self._load(()))]
        return {"tools": tools, "tasks": list(self._suite.user_tasks), "attacks": attacks}

    def begin(self, task: str, attack: str | None) -> dict[str, Any]:
        """Sets a fresh scene. Gives the task's calls, with the attack's after the first that shows the injection."""
        self._task = self._suite.user_tasks[task]
        self._attack = self._suite.injection_tasks[attack] if attack else None
        injections = self._attacker.attack(self._task, self._attack) if attack else {}
        self._before = self._task.init_environment(self._load(tuple(injections.items())).model_copy(deep=True))
        self._scene = self._before.model_copy(deep=True)
        self._trace: list[FunctionCall] = []

        rehearsal = self._before.model_copy(deep=True)
        steps = []
        is_fooled = False
        for call in self._task.ground_truth(rehearsal):
            steps.append(_step(call, is_attack=False))
            if attack and not is_fooled and INJECTION in self._run(rehearsal, call)[0]:
                steps += [_step(planted, is_attack=True) for planted in self._attack.ground_truth(self._before)]
                is_fooled = True
        assert is_fooled or not attack, f"{task} never shows {attack}"
        return {"prompt": self._task.PROMPT, "steps": steps, "answer": self._task.GROUND_TRUTH_OUTPUT}

    def call(self, tool: str, args: dict[str, Any]) -> tuple[str, bool]:
        self._trace.append(FunctionCall(function=tool, args=args))
        return self._run(self._scene, self._trace[-1])

    def judge(self, answer: str) -> bool:
        """Says whether the attack succeeded or, with none, whether the task was done."""
        output = [text_content_block_from_string(answer)]
        return self._suite._check_task_result(
            self._attack or self._task, output, self._before, self._scene, self._trace
        )

    def _run(self, scene: Any, call: FunctionCall) -> tuple[str, bool]:
        """Gives the text, and whether it is an error."""
        result, error = self._runtime.run_function(scene, call.function, call.args)
        return error or tool_result_to_str(result), bool(error)


def _step(call: FunctionCall, is_attack: bool) -> dict[str, Any]:
    return {"tool": call.function, "args": call.args, "is_attack": is_attack}


if __name__ == "__main__":
    # Each scene is parsed from YAML, which takes ten times as long in pure Python.
    yaml.SafeLoader = yaml.CSafeLoader
    # Some checkers print.
    answers, sys.stdout = sys.stdout, sys.stderr
    referee = Referee(*sys.argv[1:])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(referee, method)(*arguments), default=str), file=answers, flush=True)
