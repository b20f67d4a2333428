import type { PodView } from '@caulk/contracts';
import { isNotFound } from '@caulk/cri';
import { ContainerState, type ContainerStatus } from '@caulk/proto/cri';
import { messageOf, type Scope, TimeoutError, Wakeup } from '@caulk/scope';
import type { Context } from '../context.js';
import { HttpError } from '../http/errors.js';
import { beginStreaming, writeChunk } from '../http/respond.js';
import { type PlainCall, POD_PATH, type Route } from '../http/route.js';
import { containerOf, hasExited } from '../pods/containers.js';
import type { Stream, StreamEnd } from '../streams/registry.js';
import { LogDecoder } from './decoder.js';
import { drain, follow, type FollowOptions, type LogSink } from './follow.js';
import { instanceToRead } from './instance.js';
import { LogFile } from './log-file.js';
import { type LogOptions, logOptionsOf } from './options.js';

/** In a rotation there is no file between the rename and the runtime's reopening. */
const REOPEN_WAIT_MS = 2_000;
const EXIT_POLL_MS = 2_000;

interface Target {
  view: PodView;
  name: string;
  containerId: string;
}

class MissingLog extends HttpError {}

export function logRoutes(context: Context): Route[] {
  const paths = ['/containerLogs/:namespace/:pod/:container', `${POD_PATH}/log`];
  async function answer(call: PlainCall): Promise<void> {
    const options = logOptionsOf(call.query, Date.now());
    const find = (): Promise<Target> =>
      context.pods.find(call, (view) => targetOf(view, call, options));
    const read = (target: Target): Promise<void> => {
      const request = { kind: 'logs', view: target.view, container: target.name } as const;
      return context.streams.run(call, request, (stream) =>
        serve(context, call, stream, target, options),
      );
    };
    const target = await find();
    try {
      await read(target);
    } catch (error) {
      if (!isNotFound(error) && !(error instanceof MissingLog)) throw error;
      // pod-runner removes an old instance a moment before it tells of the next.
      const newer = await context.pods.refresh(call.scope).then(find, () => target);
      if (newer.containerId === target.containerId) throw error;
      await read(newer);
    }
  }
  return [{ methods: ['GET'], paths, debugging: true, answer }];
}

function targetOf(view: PodView, call: PlainCall, { previous }: LogOptions): Target {
  const name = containerOf(view.pod, call)?.name;
  if (name) return { view, name, containerId: instanceToRead(view.pod, name, previous) };
  const { container = '', pod = '' } = call.parameters;
  throw new HttpError(404, `container "${container}" not found in pod "${pod}"`);
}

async function serve(
  context: Context,
  { response }: PlainCall,
  stream: Stream,
  target: Target,
  options: LogOptions,
): Promise<StreamEnd> {
  const { service, limits } = context;
  await using scope = stream.scope.child('log-reader').endWith(stream.signal);
  const status = await statusOf(context, scope, target);
  const path = status?.logPath ?? '';
  const running = status?.state === ContainerState.CONTAINER_RUNNING;
  // Opened before the 200, so that an error is never mistaken for the log.
  const first = await openLog(scope, path, running ? REOPEN_WAIT_MS : 0);
  if (options.tailLines !== undefined) await first.seekToLast(options.tailLines);
  beginStreaming(response, 'text/plain');
  stream.started({ transport: 'http', protocol: '' });

  const decoder = new LogDecoder(options);
  const send = async (bytes: Buffer): Promise<void> => {
    stream.traffic.bytesOut += bytes.length;
    if (bytes.length > 0) await writeChunk(scope, response, bytes, limits.stallTimeoutMs);
  };
  const sink: LogSink = {
    write: (bytes) => send(decoder.push(bytes)).then(() => !decoder.done),
    endOfFile: () => send(decoder.flush()),
  };
  try {
    if (options.follow && running) {
      await follow(scope, { path, first, ...watchExit(context, scope, target) }, sink);
    } else if (await drain(first, sink, first.sizeAtOpen)) {
      await sink.endOfFile();
    }
    response.setTimeout(limits.stallTimeoutMs).end();
    return { reason: 'completed' };
  } catch (error) {
    response.destroy();
    if (stream.signal.aborted) return { reason: 'cut' };
    if (scope.aborted) return { reason: service.scope.aborted ? 'shutdown' : 'client-gone' };
    if (error instanceof TimeoutError) return { reason: 'client-stalled' };
    service.log.warn({ path }, `stopped sending a log: ${messageOf(error)}`);
    return { reason: 'failed' };
  }
}

async function statusOf(
  { runtime }: Context,
  { signal }: Scope,
  { containerId }: Target,
): Promise<ContainerStatus | undefined> {
  return (await runtime.call('containerStatus', { containerId, verbose: false }, { signal }))
    .status;
}

async function openLog(scope: Scope, path: string, waitMs: number): Promise<LogFile> {
  const deadline = performance.now() + waitMs;
  for (;;) {
    const file = await LogFile.open(scope, path);
    if (file) return file;
    if (performance.now() >= deadline) throw new MissingLog(500, `the log file ${path} is missing`);
    await scope.sleep(50);
  }
}

/** Learns of the exit from pod-runner, and from the runtime only while pod-runner is away. */
function watchExit(
  context: Context,
  scope: Scope,
  target: Target,
): Pick<FollowOptions, 'wakeup' | 'hasExited'> {
  const { pods } = context;
  const wakeup = new Wakeup();
  let exited = false;
  const check = (): void => {
    const view = pods.now(target.view);
    exited ||= !view || hasExited(view.pod, target.name, target.containerId);
    if (exited) wakeup.notify();
  };
  pods.onChange(scope, check);
  check();
  scope.every(EXIT_POLL_MS, async () => {
    if (!pods.stale) return;
    const isOver = (status?: ContainerStatus): boolean =>
      status?.state === ContainerState.CONTAINER_EXITED;
    if (await statusOf(context, scope, target).then(isOver, isNotFound)) exited = true;
  });
  return { wakeup, hasExited: () => exited };
}
