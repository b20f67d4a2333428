/**
 * For the child process: `giveToGroup(path, gid)` works for up to a second, and is called until it
 * is `done`. A container can swap any entry for a symlink, so each is opened without following one,
 * and changed through its descriptor.
 */
export const GIVE_TO_GROUP = `
function* walk(path, gid, outcome) {
  let descriptor;
  try {
    descriptor = fs.openSync(path, O_PATH | fs.constants.O_NOFOLLOW);
    const pinned = '/proc/self/fd/' + descriptor;
    const stats = fs.fstatSync(descriptor);
    if (stats.isDirectory()) {
      const directory = fs.opendirSync(pinned, { encoding: 'buffer' });
      try {
        for (let entry; (entry = directory.readSync()); ) {
          yield* walk(Buffer.concat([Buffer.from(pinned + '/'), entry.name]), gid, outcome);
        }
      } finally { directory.closeSync(); }
    }
    const mode = (stats.mode & 0o7777) | (stats.isDirectory() ? 0o2770 : 0o660);
    try {
      if (stats.gid !== gid) stats.isSymbolicLink() ? fs.lchownSync(path, -1, gid) : fs.chownSync(pinned, -1, gid);
      if (!stats.isSymbolicLink() && (stats.gid !== gid || mode !== (stats.mode & 0o7777))) fs.chmodSync(pinned, mode);
    } catch (error) { outcome.refusal ??= error.code; }
  } catch (error) {
    if (error.code !== 'ENOENT') throw error;
  } finally {
    if (descriptor !== undefined) fs.closeSync(descriptor);
  }
  yield;
}
let giving;
fs.giveToGroupSync = (path, gid) => {
  const outcome = {};
  const current = giving ?? { outcome, steps: walk(path, gid, outcome) };
  giving = undefined;
  for (const until = performance.now() + 1000; performance.now() < until; ) {
    if (current.steps.next().done) return { ...current.outcome, done: true };
  }
  giving = current;
  return { done: false };
};`;
