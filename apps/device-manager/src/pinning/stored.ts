import { join } from 'node:path';
import { messageOf } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { removeTemporaryFiles, setAside } from '@caulk/state-file';
import type { Machine } from './machine.js';
import { mayJoin } from './memory.js';
import type { Pin } from './pin.js';
import { decodeCpuState, decodeMemoryState, type PodsPins } from './state-format.js';

export const STATE_FILES = { cpu: 'cpu_manager_state', memory: 'memory_manager_state' };

/** Nothing in a file stops the start. One of another policy is removed, as it would stop a kubelet's. */
async function load(
  { env, config, log }: Service,
  name: string,
  policy: string,
  decode: typeof decodeCpuState,
): Promise<PodsPins> {
  const path = join(config.rootDir, name);
  const content = await env.disk.read(path);
  if (!content) return new Map();
  await removeTemporaryFiles(env.disk, config.rootDir, name);
  let stored: ReturnType<typeof decode>;
  try {
    stored = decode(content.toString());
  } catch (error) {
    log.warn(
      `${path} is damaged (${messageOf(error)}), and was set aside as ${await setAside(env, path)}. Running containers are pinned anew`,
    );
    return new Map();
  }
  if (stored.policy === policy) return stored.pods;
  await env.disk.remove(path);
  const outcome =
    stored.pods.size > 0
      ? 'Pinned containers stay where they are until they restart'
      : 'Running containers are pinned now';
  log.warn(`${path} is of the policy ${stored.policy}, not ${policy}, and was removed. ${outcome}`);
  return new Map();
}

/** The kubelet's two files, as one list. */
export async function loadPins(service: Service): Promise<PodsPins> {
  const { cpuManagerPolicy, memoryManagerPolicy } = service.config;
  const cpus = await load(service, STATE_FILES.cpu, cpuManagerPolicy, decodeCpuState);
  const memory = await load(service, STATE_FILES.memory, memoryManagerPolicy, decodeMemoryState);
  const pods = new Map(memory);
  for (const [uid, pins] of cpus) {
    const placed = memory.get(uid) ?? [];
    const joined = pins.map((pin) => ({
      ...(placed.find(({ container }) => container === pin.container) ?? pin),
      cpus: pin.cpus,
    }));
    pods.set(uid, [
      ...joined,
      ...placed.filter(({ container }) => !pins.some((pin) => pin.container === container)),
    ]);
  }
  return pods;
}

/** Leaves out each pin that the machine, as it is now, cannot give beside those before it. */
export function validPins(
  machine: Machine,
  stored: PodsPins,
): { pods: Map<string, Pin[]>; dropped: string[] } {
  const pods = new Map<string, Pin[]>();
  const dropped: string[] = [];
  for (const [uid, pins] of stored) {
    const others = [...pods.values()];
    const taken = new Set([...machine.reservedCpus, ...others.flat().flatMap(({ cpus }) => cpus)]);
    const isValid = (pin: Pin): boolean =>
      pin.cpus.every((id) => !taken.has(id) && machine.cpus.some((cpu) => cpu.id === id)) &&
      pin.nodes.every((id) => machine.nodes.some((node) => node.id === id)) &&
      mayJoin(pin.nodes, others.flat());
    pods.set(uid, pins.filter(isValid));
    dropped.push(
      ...pins.filter((pin) => !isValid(pin)).map(({ container }) => `${uid}/${container}`),
    );
  }
  return { pods, dropped };
}
