import { Scope } from '@caulk/scope';
import { program } from '../../programs/find.js';
import { requireSandbox } from '../containerd.js';
import { runOk } from '../process.js';

export interface LabNetwork {
  /** The namespace's file. */
  path: string;
  ip: string;
}

/** A network namespace, as of another machine, with a route to the sandbox's own. */
export async function addNetwork(scope: Scope, index: number): Promise<LabNetwork> {
  if (requireSandbox('a second network') === 'host') {
    throw new Error('a second network needs a sandbox with a private one');
  }
  const [name, gateway, ip] = [`lab${index}`, `10.201.${index}.1`, `10.201.${index}.2`];
  const batch = (owner: Scope, lines: string[], ...options: string[]): Promise<string> =>
    runOk(owner, program('ip'), [...options, '-batch', '-'], { input: `${lines.join('\n')}\n` });
  await batch(scope, [`netns add ${name}`]);
  scope.defer(async () => {
    await using cleanUp = Scope.root('remove a network');
    await batch(cleanUp, [`link delete to-${name}`, `netns delete ${name}`]);
  }, 'network');
  await batch(scope, [
    `link add to-${name} type veth peer name eth0 netns ${name}`,
    `address add ${gateway}/24 dev to-${name}`,
    `link set to-${name} up`,
  ]);
  const inside = ['link set lo up', `address add ${ip}/24 dev eth0`, 'link set eth0 up'];
  await batch(scope, [...inside, `route add default via ${gateway}`], '-netns', name);
  return { path: `/run/netns/${name}`, ip };
}
