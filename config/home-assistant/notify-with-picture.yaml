blueprint:
  name: "inferd: notify with a picture"
  description: >-
    Sends a notification for each object that one of a stream's event entities reports, with its evidence picture.
    The stream needs `evidence: true`.
  domain: automation
  input:
    event:
      name: Event
      description: The event entity of a stream, a zone or a line.
      selector: {entity: {filter: {domain: event, integration: mqtt}}}
    picture:
      name: Picture
      description: The same stream's notification entity.
      selector: {entity: {filter: {domain: image, integration: mqtt}}}
    notify:
      name: Notify action
      description: Such as notify.mobile_app_my_phone.
      selector: {text: {}}
    labels:
      name: Labels
      description: Only these, such as person. Leave it empty for all.
      default: []
      selector: {text: {multiple: true}}
    folder:
      name: Media folder
      description: Home Assistant's local media folder. The last 100 pictures are kept there.
      default: /media
      selector: {text: {}}

mode: queued
max: 50

variables:
  picture: !input picture
  labels: !input labels
  folder: !input folder

triggers:
  - {trigger: state, entity_id: !input event}

conditions:
  # An entity that comes back shows its last event again, and one that is renamed keeps it.
  - >-
    {{ trigger.from_state is not none and trigger.to_state is not none
       and trigger.from_state.state != 'unavailable' and trigger.to_state.state not in ('unavailable', 'unknown')
       and (trigger.to_state.state, trigger.to_state.attributes.track)
           != (trigger.from_state.state, trigger.from_state.attributes.get('track')) }}
  - "{{ not labels or trigger.to_state.attributes.label in labels }}"

actions:
  - variables:
      event: "{{ dict(trigger.to_state.attributes) }}"
      file: "{{ picture | slugify }}-{{ (trigger.to_state.attributes.track or 0) % 100 }}.jpg"
      saved: false
  # The entity holds one picture, which another automation may change. So it is saved, and then checked.
  - repeat:
      while: "{{ event.get('evidence') and not saved and repeat.index <= 2 }}"
      sequence:
        - action: mqtt.publish
          data: {topic: "{{ event.show_topic }}", payload: "{{ event.evidence }}", qos: 1}
        - wait_template: "{{ is_state_attr(picture, 'evidence', event.evidence) }}"
          timeout: 5
        - if: "{{ wait.completed }}"
          then:
            - action: image.snapshot
              target: {entity_id: !input picture}
              data: {filename: "{{ folder }}/inferd/{{ file }}"}
              continue_on_error: true
            - variables:
                saved: "{{ is_state_attr(picture, 'evidence', event.evidence) }}"
  - action: !input notify
    data:
      title: "{{ trigger.to_state.name }}"
      message: "{{ event.label }}: {{ event.event_type }}"
      data: "{{ {'image': '/media/local/inferd/' ~ file} if saved else {} }}"
