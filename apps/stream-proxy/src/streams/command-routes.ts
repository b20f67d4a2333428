import {
  type CommandOutcome,
  type CommandRelayOptions,
  type CommandStreams,
  relayCommand,
} from '@caulk/kube-streams';
import type { Context } from '../context.js';
import { HttpError } from '../http/errors.js';
import { send, TEXT } from '../http/respond.js';
import {
  type Call,
  isOn,
  type PlainCall,
  POD_PATH,
  type Route,
  type UpgradeCall,
} from '../http/route.js';
import { hasExited, type RunningContainer, runningContainer } from '../pods/containers.js';
import type { StreamRequest } from './registry.js';

const MAX_FORM_BYTES = 64 * 1024;

export function commandRoutes(context: Context): Route[] {
  // A GET that runs a command needs the same right as a POST.
  const common = { methods: ['GET', 'POST'], verb: 'create', debugging: true };
  const paths = (kind: string): string[] => [
    `/${kind}/:namespace/:pod/:container`,
    `/${kind}/:namespace/:pod/:uid/:container`,
  ];
  return [
    {
      ...common,
      paths: [...paths('exec'), `${POD_PATH}/exec`],
      stream: (call) => exec(context, call),
    },
    {
      ...common,
      paths: [...paths('attach'), `${POD_PATH}/attach`],
      stream: (call) => attach(context, call),
    },
    { ...common, methods: ['POST'], paths: paths('run'), answer: (call) => run(context, call) },
  ];
}

function streamsOf({ style, query }: Pick<Call, 'style' | 'query'>): CommandStreams {
  const asks = (apiName: string, kubeletName: string): boolean =>
    style === 'api' ? isOn(query, apiName) : query.get(kubeletName) === '1';
  const tty = asks('tty', 'tty');
  const stdin = asks('stdin', 'input');
  const stdout = asks('stdout', 'output');
  const stderr = asks('stderr', 'error') && !tty;
  if (stdin || stdout || stderr) return { stdin, stdout, stderr, tty };
  throw new HttpError(400, 'you must specify at least 1 of stdin, stdout, stderr');
}

function requestFor(
  kind: StreamRequest['kind'],
  { view, container, containerId }: RunningContainer,
): StreamRequest {
  const { name } = container;
  return { kind, view, container: name, isOver: ({ pod }) => hasExited(pod, name, containerId) };
}

async function exec(context: Context, call: UpgradeCall): Promise<void> {
  const { runtime, pods, limits } = context;
  const streams = streamsOf(call);
  const cmd = call.query.getAll('command');
  if (cmd.length === 0) throw new HttpError(400, 'you must specify a command');
  const target = await pods.find(call, (view) => runningContainer(view, call));
  const request = { containerId: target.containerId, cmd, ...streams };
  await context.streams.run(call, requestFor('exec', target), ({ scope, started, ...stream }) => {
    const relay = (aroundStart?: CommandRelayOptions['aroundStart']): Promise<CommandOutcome> =>
      relayCommand(scope, call.upgrade, {
        ...stream,
        streams,
        limits,
        aroundStart,
        onAccept: started,
        locate: async (waiting) => {
          if (streams.stdin && !streams.tty)
            await context.outputKeeper.protect(scope, waiting, target.containerId);
          return (await runtime.call('exec', request, { signal: waiting.signal })).url;
        },
      });
    return context.reaper?.watch(scope, target, { command: cmd, ...streams }, relay) ?? relay();
  });
}

async function attach(context: Context, call: UpgradeCall): Promise<void> {
  const { runtime, pods, limits } = context;
  const streams = streamsOf(call);
  const target = await pods.find(call, (view) => runningContainer(view, call));
  // The client's wish decides which streams it opens, but only the container knows its terminal.
  const tty = target.container.tty ?? false;
  const runtimeStreams = { ...streams, tty, stderr: streams.stderr && !tty };
  const request = { containerId: target.containerId, ...runtimeStreams };
  await context.streams.run(
    call,
    requestFor('attach', target),
    async ({ scope, started, ...stream }) => {
      const { reason } = await relayCommand(scope, call.upgrade, {
        ...stream,
        streams,
        runtimeStreams,
        limits,
        attach: true,
        onAccept: started,
        locate: async ({ signal }) => (await runtime.call('attach', request, { signal })).url,
      });
      return { reason };
    },
  );
}

async function run(context: Context, call: PlainCall): Promise<void> {
  const { runtime, pods, service } = context;
  const line = call.query.get('cmd') ?? (await formOf(call)).get('cmd');
  if (!line) throw new HttpError(400, 'you must specify a command, as cmd');
  const target = await pods.find(call, (view) => runningContainer(view, call));
  const timeoutMs = service.config.runtimeRequestTimeoutMs;
  const request = {
    containerId: target.containerId,
    cmd: line.split(' '),
    timeout: BigInt(Math.ceil(timeoutMs / 1000)),
  };
  call.response.setTimeout(timeoutMs + context.limits.stallTimeoutMs);
  await context.streams.run(call, requestFor('run', target), async (stream) => {
    stream.started({ transport: 'http', protocol: '' });
    await using scope = stream.scope.child('exec-sync').endWith(stream.signal);
    const { stdout, stderr, exitCode } = await runtime.call('execSync', request, {
      signal: scope.signal,
    });
    const output = Buffer.concat([stdout, stderr]);
    stream.traffic.bytesOut = output.length;
    call.response.statusCode = exitCode === 0 ? 200 : 500;
    const failure = exitCode === 0 ? '' : `command '${line}' exited with ${exitCode}: `;
    send(call.response, TEXT, Buffer.concat([Buffer.from(failure), output]));
    return { reason: 'completed', exitCode };
  });
}

/** `curl -d cmd=…` is how this route is mostly used. */
async function formOf({ request }: PlainCall): Promise<URLSearchParams> {
  let body = '';
  for await (const chunk of request.setEncoding('utf8').iterator({ destroyOnReturn: false })) {
    body += chunk as string;
    if (body.length > MAX_FORM_BYTES) {
      throw new HttpError(413, `the body is over ${MAX_FORM_BYTES} bytes`, { Connection: 'close' });
    }
  }
  return new URLSearchParams(body);
}
