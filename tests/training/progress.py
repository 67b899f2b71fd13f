from timbre.training.progress import ProgressReporter


class RecordingReporter(ProgressReporter):
    """Records all events, and raises KeyboardInterrupt when the stage `interrupt_label` starts."""

    def __init__(self, interrupt_label=None):
        self.stages, self.notices, self.curves, self.interrupt_label = [], [], {}, interrupt_label

    def start_stage(self, label, step_count):
        if label == self.interrupt_label:
            raise KeyboardInterrupt
        self.stages.append(label)

    def report_objective(self, curve_name, iteration, value):
        self.curves.setdefault(curve_name, []).append(value)

    def report_notice(self, notice):
        self.notices.append(notice)

    def join_messages(self, kind):
        return "\n".join(notice.message for notice in self.notices if notice.kind == kind)
