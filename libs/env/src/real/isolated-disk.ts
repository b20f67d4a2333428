import { type ChildProcess, spawn } from 'node:child_process';
import { constants } from 'node:fs';
import { createInterface } from 'node:readline';
import { Gate, ownSocket, type Scope, TimeoutError } from '@caulk/scope';
import type { FileKind, IsolatedDisk } from '../disk.js';
import { ignoring } from '../errors.js';
import { basics, LEADS_NOWHERE } from './basics.js';
import { GIVE_TO_GROUP } from './give-to-group.js';

const CALL_TIMEOUT_MS = 10_000;
/** A starved machine must not be taken for a dead file server. */
const START_TIMEOUT_MS = 120_000;
/** Each child takes memory while it lives. One that hangs gives up its place. */
const STARTS = { atOnce: 4, longestMs: 500 };
/** Not among Node's constants. It opens a name, whatever it names, without reading it. */
const O_PATH = 0o10000000;

/** Answers each line `[NAME, ...ARGUMENTS]` with the outcome of that call of `node:fs`. */
const SERVER = `
const fs = require('node:fs');
const O_PATH = ${O_PATH};
${GIVE_TO_GROUP}
console.log('started');
require('node:readline').createInterface(process.stdin).on('line', (line) => {
  const [name, ...args] = JSON.parse(line);
  let reply;
  try { reply = { value: fs[name + 'Sync'](...args) }; }
  catch ({ code, message }) { reply = { code, message }; }
  console.log(JSON.stringify(reply, (_, each) => (typeof each === 'bigint' ? String(each) : each)));
});`;

/** Ends with `FIRST_CODE` plus the place in `KINDS` of what the path leads to, if it sees that. */
const FIRST_CODE = 10;
const KIND_TEST = `n=${FIRST_CODE}; for t in d f S c b p; do [ -$t "$1" ] && exit $n; n=$((n + 1)); done`;
const KINDS: FileKind[] = [
  'directory',
  'file',
  'socket',
  'character device',
  'block device',
  'pipe',
];

type Call = (name: string, path: string, ...rest: unknown[]) => Promise<unknown>;

const starts = new Gate(STARTS.atOnce);
/** By key, a child that was killed in the middle of a call, until it has died. */
const dying = new Map<string, { exited: Promise<unknown>; silence: Error }>();

/**
 * A thread that waits for a dead file server is lost for good, and Node has four. A child process
 * can be killed. It is started by the first call, and takes one call at a time.
 */
export function isolate(scope: Scope, key: string): IsolatedDisk {
  let started: Promise<Call> | undefined;
  const call: Call = async (...args) => (await (started ??= startChild(scope, key)))(...args);
  const disk = basics(call);
  return {
    ...disk,
    // Only Node tells a path that is missing from one that fails, and why.
    kindOf: async (path) => (await askShell(scope, key, path)) ?? (await disk.stat(path))?.kind,
    readText: (path) => call('readFile', path, 'utf8') as Promise<string>,
    async pin(path) {
      const opening = call('open', path, O_PATH | constants.O_NOFOLLOW) as Promise<number>;
      const descriptor = await ignoring(opening, ...LEADS_NOWHERE);
      if (descriptor === undefined) return undefined;
      // In a container, the `/proc` that is mounted may count processes otherwise.
      const pinned = `/proc/${(await call('readlink', '/proc/self')) as string}/fd/${descriptor}`;
      const { mode } = (await call('stat', pinned)) as { mode: number };
      if ((mode & constants.S_IFMT) !== constants.S_IFLNK) return pinned;
      throw new Error('it changed while it was opened');
    },
    async giveToGroup(path, gid) {
      for (;;) {
        const step = (await call('giveToGroup', path, gid)) as { done: boolean; refusal?: string };
        if (step.done) return step.refusal;
      }
    },
  };
}

function answerOf<T>(scope: Scope, answer: Promise<T>, silence: Error): Promise<T> {
  return scope.wait(answer, CALL_TIMEOUT_MS).catch((error: unknown) => {
    throw error instanceof TimeoutError ? silence : error;
  });
}

function silenceOf(path: string): Error {
  return new Error(`${path} does not answer: mend its file server, or unmount it`);
}

async function untilEarlierDied(scope: Scope, key: string): Promise<void> {
  const earlier = dying.get(key);
  if (earlier) await answerOf(scope, earlier.exited, earlier.silence);
  scope.throwIfAborted();
}

/** Kills the child with `scope`. Resolves to its exit code. */
function ownChild(
  scope: Scope,
  key: string,
  child: ChildProcess,
  unanswered: () => Error | undefined,
): Promise<unknown> {
  const exited = new Promise((resolve) => child.on('error', resolve).on('exit', resolve));
  scope.defer(() => {
    child.kill('SIGKILL');
    const silence = unanswered();
    if (!silence) return exited;
    // The kernel may hold it until the file server is back, and no close may wait for that.
    dying.set(key, { exited, silence });
    void exited.then(() => dying.delete(key));
    return undefined;
  }, 'process');
  return exited;
}

/** Most pods need no more than this, and a shell starts in a tenth of Node's time. */
async function askShell(scope: Scope, key: string, path: string): Promise<FileKind | undefined> {
  await untilEarlierDied(scope, key);
  const silence = silenceOf(path);
  let code: unknown = undefined;
  const child = spawn('/bin/sh', ['-c', KIND_TEST, 'caulk', path], { env: {}, stdio: 'ignore' });
  const exited = ownChild(scope, key, child, () => (code === undefined ? silence : undefined));
  code = await answerOf(scope, exited, silence);
  return typeof code === 'number' ? KINDS[code - FIRST_CODE] : undefined;
}

async function startChild(scope: Scope, key: string): Promise<Call> {
  await untilEarlierDied(scope, key);
  const turn = scope.child('turn');
  await starts.enter(turn);
  turn.after(STARTS.longestMs, () => turn.end());
  scope.throwIfAborted();

  const child = spawn(process.execPath, ['-e', SERVER], {
    // Node reads several variables as it starts, and extra CA certificates alone double that time.
    env: { LD_LIBRARY_PATH: process.env.LD_LIBRARY_PATH },
    stdio: ['pipe', 'pipe', 'ignore'],
  });
  let unanswered: Error | undefined;
  void ownChild(scope, key, child, () => unanswered);
  const requests = ownSocket(scope, child.stdin);
  const replies = createInterface(ownSocket(scope, child.stdout))[Symbol.asyncIterator]();

  await scope.wait(replies.next(), START_TIMEOUT_MS, 'a child process to start');

  return async (name, path, ...rest) => {
    if (unanswered) throw unanswered;
    const silence = silenceOf(path);
    unanswered = silence;
    requests.write(`${JSON.stringify([name, path, ...rest])}\n`);
    const line = await answerOf(scope, replies.next(), silence);
    unanswered = undefined;
    if (line.done) throw new Error(`the process that looks at ${path} has died`);
    const reply = JSON.parse(line.value) as { value?: unknown; code?: string; message?: string };
    if (reply.message === undefined) return reply.value;
    throw Object.assign(new Error(reply.message), { code: reply.code });
  };
}
