import { connect } from 'node:net';
import { type Disk, onHost } from '@caulk/env';
import { messageOf, ownSocket, type Scope } from '@caulk/scope';
import { encodeCall, errorOf, type Message, messagesAfterSending } from './connection.js';

/** systemd's own socket for root. It needs no bus daemon, and hears every signal unasked. */
const SOCKET = '/run/systemd/private';
const TIMEOUT_MS = 30_000;
const MANAGER = {
  destination: 'org.freedesktop.systemd1',
  path: '/org/freedesktop/systemd1',
  interface: 'org.freedesktop.systemd1.Manager',
};

interface Host {
  disk: Disk;
  hostRoot: string;
}

type Properties = Iterable<readonly [string, string | bigint | boolean]>;

interface Request {
  member: string;
  signature: string;
  body: unknown[];
  /** An error of this name means that there was nothing to do. */
  harmless?: string;
}

async function outcomeOf(messages: AsyncIterable<Message>, harmless?: string): Promise<boolean> {
  let job: unknown;
  for await (const message of messages) {
    const { kind, name, values } = message;
    if (kind === 'error') {
      if (harmless && name.endsWith(`.${harmless}`)) return false;
      throw errorOf(message);
    }
    if (kind === 'reply') {
      [job] = values;
      if (job === undefined) return true;
    } else if (name === 'JobRemoved' && values[1] === job) {
      if (values[3] === 'done') return true;
      throw new Error(`its job ended as "${String(values[3])}"`);
    }
  }
  throw new Error('it closed the connection');
}

/** Makes one call, and waits for the job that it starts. False if there was nothing to do. */
async function call(parent: Scope, host: Host, request: Request): Promise<boolean> {
  const { member, signature, body, harmless } = request;
  const path = await onHost(host.disk, host.hostRoot, SOCKET);
  await using scope = parent.child('systemd-call', member);
  const encoded = encodeCall(1, { ...MANAGER, member, signature, body });
  const messages = messagesAfterSending(ownSocket(scope, connect(path)), encoded);
  try {
    return await scope.wait(outcomeOf(messages, harmless), TIMEOUT_MS);
  } catch (error) {
    scope.throwIfAborted();
    throw new Error(
      `systemd failed ${member} (${messageOf(error)}): the systemd cgroup driver needs systemd running, and Caulk as root`,
      { cause: error },
    );
  }
}

const SIGNATURES: Record<string, string> = { string: 's', boolean: 'b', bigint: 't' };

/** The library takes a 64-bit number as text. */
function asVariants(properties: Properties): unknown[] {
  return [...properties].map(([name, value]) => [
    name,
    [SIGNATURES[typeof value], typeof value === 'bigint' ? String(value) : value],
  ]);
}

/** Starts the slice, or gives one that exists the properties. */
export async function applySlice(
  scope: Scope,
  host: Host,
  slice: string,
  properties: Properties,
): Promise<void> {
  // As the kubelet's slices have it.
  const atStart = [['DefaultDependencies', false] as const, ...properties];
  const started = await call(scope, host, {
    member: 'StartTransientUnit',
    signature: 'ssa(sv)a(sa(sv))',
    body: [slice, 'replace', asVariants(atStart), []],
    harmless: 'UnitExists',
  });
  if (!started) await setUnitProperties(scope, host, slice, properties);
}

export async function setUnitProperties(
  scope: Scope,
  host: Host,
  unit: string,
  properties: Properties,
): Promise<void> {
  const untilReboot = true;
  await call(scope, host, {
    member: 'SetUnitProperties',
    signature: 'sba(sv)',
    body: [unit, untilReboot, asVariants(properties)],
  });
}

export async function stopSlice(scope: Scope, host: Host, slice: string): Promise<void> {
  // Where no systemd runs there is no slice, and a wrong driver must not hold a clean-up up.
  if (!(await host.disk.stat(await onHost(host.disk, host.hostRoot, SOCKET)))) return;
  await call(scope, host, {
    member: 'StopUnit',
    signature: 'ss',
    body: [slice, 'replace'],
    harmless: 'NoSuchUnit',
  });
}
