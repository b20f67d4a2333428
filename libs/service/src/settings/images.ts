import { optionalSetting } from '../config/setting.js';
import { path } from '../config/value-types.js';

export const IMAGE_SETTINGS = {
  staticPodPath: optionalSetting({
    about: 'A manifest file, or a directory of them',
    type: path,
    flag: 'pod-manifest-path',
    field: 'staticPodPath',
  }),
};
