---
# Reads only. `farfleet audit` runs it, and makes the report from its results.
- name: Survey the fleet
  ansible.builtin.import_playbook: survey.yml
  vars:
    farfleet_survey_purpose: audit
