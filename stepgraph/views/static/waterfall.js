// Tasks as bars on one axis of time.

const hasTimes = (task) => task.began !== undefined;
/** The time of a task that entered a child graph is that of the tasks inside it, and includes their pauses. */
const isWork = (task) => hasTimes(task) && task.child === undefined;
const endOf = (task) => task.ended ?? task.began;

/** The time during which any of some tasks ran. Stretches in which none did, such as pauses, take no room. */
class Axis {
  constructor(tasks) {
    this.offsets = new Map();
    let [skipped, reached] = [0, 0];
    for (const task of tasks.filter(hasTimes).sort((a, b) => a.began - b.began)) {
      skipped += Math.max(0, task.began - reached);
      reached = Math.max(reached, endOf(task));
      this.offsets.set(task, task.began - skipped);
    }
    this.seconds = reached - skipped;
    this.length = this.seconds || 1;
  }

  bar(task) {
    if (!hasTimes(task)) return h("span.track");
    const bar = h(`span.span.${tone(task.status)}`);
    bar.style.left = `${(100 * this.offsets.get(task)) / this.length}%`;
    bar.style.width = `${(100 * (endOf(task) - task.began)) / this.length}%`;
    return h("span.track", bar);
  }
}

const taskTime = (task) =>
  h("span.time", hasTimes(task) && task.ended !== undefined && duration(task.ended - task.began));
