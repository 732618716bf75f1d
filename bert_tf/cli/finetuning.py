"""The steps that the fine-tuning commands share."""

from bert_tf import launch
from bert_tf.cli.flags import require_action
from bert_tf.tasks.options import Actions, FineTuning


def check_actions(actions: Actions, options: FineTuning) -> None:
    require_action(
        do_train=actions.do_train, do_eval=actions.do_eval, do_predict=actions.do_predict, export_dir=options.export_dir
    )


def run(task: str, actions: Actions, options: FineTuning) -> None:
    check_actions(actions, options)
    launch.run_task(task, actions, options)
