import { readFileSync } from 'node:fs';
import { GATES_OFF_BY_DEFAULT } from '../lab/cluster/gates.js';

/** One test of `e2e.test`, as Ginkgo reports it. */
export interface Spec {
  name: string;
  state: string;
  failure: string;
}

interface SpecReport {
  ContainerHierarchyTexts: string[] | null;
  LeafNodeType: string;
  LeafNodeText: string;
  State: string;
  Failure?: { Message: string };
}

const NODE_TEST = /\[NodeConformance\]|^\[sig-(node|storage)\].*\[Conformance\]/;
/** These need the cluster to themselves, a second node, a registry, or half an hour. */
const UNSUITED =
  /\[(Serial|Disruptive|Flaky)\]|Node Lifecycle|with a new image|observedGeneration field set in pod conditions|cap back-off/;

/** The local driver has no other pattern: those tests would skip themselves. */
const LOCAL_VOLUME_TEST =
  /PersistentVolumes-local|\[Driver: local\].*\[Testpattern: Pre-provisioned PV .*\] (subPath|volumeMode) /;
/** These need Google's disks, a second node, or SSH to stop the node's agent. */
const UNSUITED_LOCAL =
  /gce-localssd|\[Disruptive\]|wrong node|node different from|spread across nodes/;

const CHANGE_TEST = /InPlace Resize|Ephemeral Containers|Pod Level Resources|kubectl debug/;

const SETS = {
  node: (name: string): boolean => NODE_TEST.test(name) && !UNSUITED.test(name),
  'local-volumes': (name: string): boolean =>
    LOCAL_VOLUME_TEST.test(name) && !UNSUITED_LOCAL.test(name),
  'resize-and-debug': (name: string): boolean => CHANGE_TEST.test(name),
  gated: (name: string): boolean =>
    GATES_OFF_BY_DEFAULT.some((gate) => name.includes(`[FeatureGate:${gate}]`)),
};
export type SetName = keyof typeof SETS;
export const SET_NAMES = Object.keys(SETS) as SetName[];

/** A focus narrows the set that is named, and chooses among all tests if none is. */
export function isChosen(name: string, focus: RegExp | undefined, set?: SetName): boolean {
  if (focus && !focus.test(name)) return false;
  return (focus && !set) || SETS[set ?? 'node'](name);
}

/** The focus that chooses one test alone. Ginkgo puts the suite's name before it. */
export function focusOn(name: string): string {
  return ` ${name.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')}$`;
}

/** The tests in a JSON report, and any step of the suite's own that failed. */
export function readReport(file: string): Spec[] {
  const suites = JSON.parse(readFileSync(file, 'utf8')) as { SpecReports: SpecReport[] }[];
  return suites
    .flatMap(({ SpecReports }) => SpecReports)
    .filter(({ LeafNodeType, Failure }) => LeafNodeType === 'It' || Failure)
    .map(({ ContainerHierarchyTexts, LeafNodeText, State, Failure }) => ({
      name: [...(ContainerHierarchyTexts ?? []), LeafNodeText].filter(Boolean).join(' '),
      state: State,
      failure: Failure?.Message ?? '',
    }));
}
